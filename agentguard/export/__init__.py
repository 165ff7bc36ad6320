"""Ways out: alerts, OpenTelemetry, Parquet and fine-tuning sets."""
