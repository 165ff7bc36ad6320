// Draws each element that has `data-chart`. Plotly is large, so it loads after the page shows.
// It tries to add a style sheet for maps, which the CSP refuses; no chart here needs it.

let plotly;
const drawn = new WeakMap();

export async function drawCharts() {
  if (!document.querySelector("[data-chart]")) return;
  plotly ??= new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), {
      src: document.body.dataset.plotly,
      onload: () => resolve(window.Plotly),
    });
    document.head.append(script);
  });
  const Plotly = await plotly;
  const colors = palette();
  for (const element of document.querySelectorAll("[data-chart]")) {
    const state = colors.text + element.dataset.chart;
    if (drawn.get(element) === state) continue;
    drawn.set(element, state);
    const chart = JSON.parse(element.dataset.chart);
    const traces = [series(chart, colors), marks(chart, colors)];
    const config = { displayModeBar: false, responsive: true };
    Plotly.react(element, traces, layout(chart, colors), config);
  }
}

// The theme's colours, as the browser resolves them.
function palette() {
  const probe = document.body.appendChild(document.createElement("i"));
  const names = ["text", "dim", "line", "card", "first", "alarm"];
  const colors = names.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(colors);
}

function series({ kind, x, y, notes, width }, colors) {
  const common = { x, y, hovertext: notes, hoverinfo: "text" };
  if (kind === "spend") {
    return { ...common, type: "bar", width: width * 0.78, marker: { color: colors.first } };
  }
  const color = kind === "projection" ? colors.dim : colors.first;
  return {
    ...common,
    mode: "lines",
    line: { color, width: 2, dash: kind === "projection" ? "dash" : "solid" },
    fill: "tozeroy",
    fillcolor: color.replace("rgb(", "rgba(").replace(")", ", 0.1)"),
  };
}

function marks({ x, y, marked }, colors) {
  return {
    x: marked.map((index) => x[index]),
    y: marked.map((index) => y[index]),
    mode: "markers",
    marker: { color: colors.alarm, size: 9, line: { color: colors.card, width: 1.5 } },
    cliponaxis: false,
    hoverinfo: "skip",
  };
}

function layout({ kind, x, y, range }, colors) {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: colors.dim };
  const axis = { fixedrange: true, automargin: true, zeroline: false, ticklabelstandoff: 6 };
  const last = x.at(-1);
  const top = Math.max(...y) * 1.08 || 1;
  const xaxis = range
    ? { type: "date", range, nticks: 8, tickangle: 0 }
    : {
        range: [0, last],
        dtick: last < 8 ? 1 : undefined,
        tickformat: ",d",
        title: { text: kind === "projection" ? "Further turns" : "Paid calls", font },
      };
  const places = top >= 6 ? 0 : Math.max(2, -Math.floor(Math.log10(top / 6)));
  return {
    font,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    showlegend: false,
    dragmode: false,
    hovermode: "x",
    hoverlabel: { bgcolor: colors.text, bordercolor: colors.text, font: { ...font, color: colors.card } },
    xaxis: { ...axis, showgrid: false, linecolor: colors.line, ...xaxis },
    yaxis: { ...axis, gridcolor: colors.line, range: [0, top], nticks: 6, tickformat: `$,.${places}f` },
  };
}
