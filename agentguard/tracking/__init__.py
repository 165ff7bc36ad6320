"""Live runs: their spans, their agents, their money and their trips.

Adapters reach all this through `agentguard.adapter`. To follow one model call, start at
`model.ModelSpan.start`.
"""
