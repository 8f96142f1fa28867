// Replaces the pictures on a screen with panels that zoom. Print, and a browser without scripts, keep the pictures.
(() => {
  "use strict";
  const BINS = 1000;
  const GAPS = { u1: 255, u2: 65535 };
  const TYPES = { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, f4: Float32Array };
  const data = JSON.parse(document.getElementById("charts").textContent);
  const arrays = data.arrays.map(unpacked);
  const views = [];
  // On a touch screen, a drag must scroll the page until the reader asks to zoom.
  const touch = matchMedia("(pointer: coarse)").matches;
  let dragZooms = !touch;

  function unpacked({ type, count, start, step, data: text }) {
    const values = new Float64Array(count);
    const bytes = atob(text);
    const buffer = new Uint8Array(bytes.length);
    for (let index = 0; index < bytes.length; index++) buffer[index] = bytes.charCodeAt(index);
    const codes = type === "ramp" ? null : new TYPES[type](buffer.buffer);
    for (let index = 0; index < count; index++) {
      const code = codes ? codes[index] : index;
      values[index] = code === GAPS[type] ? NaN : start + step * code;
    }
    // Rounded values are shown with no more digits than they have.
    values.decimals = type in GAPS && step !== 1 ? Math.max(0, Math.floor(-Math.log10(step))) : null;
    return values;
  }

  const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const tone = (colour) => (colour === "#000000" ? theme("text") : colour);
  // plotly reads some HTML in its labels, and %{...} in its templates.
  const escaped = (text) => text.replace(/[&<>%]/g, (letter) => `&#${letter.charCodeAt(0)};`).replaceAll("\n", "<br>");
  const placed = (scale, value) => (scale.kind === "symlog" ? Math.sign(value) * Math.log10(1 + Math.abs(value)) : value);
  const ranged = (scale, value) => (scale.kind === "log" ? Math.log10(value) : placed(scale, value));

  function number(value, decimals) {
    if (Number.isInteger(value)) return value.toLocaleString("en");
    return String(Number(decimals === null ? value.toPrecision(6) : value.toFixed(Math.min(decimals, 100))));
  }

  function element(parent, tag, className, text) {
    const child = parent.appendChild(document.createElement(tag));
    if (className) child.className = className;
    if (text) child.textContent = text;
    return child;
  }

  function firstFrom(values, limit) {
    let [low, high] = [0, values.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (values[middle] < limit) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // The points in view: all of them, or the lowest and highest of each bin, so that no peak is lost.
  function visible(curve, [left, right]) {
    const [x, y] = [arrays[curve.x], arrays[curve.y]];
    if (!curve.ascending || x.length <= 2 * BINS) return [...x.keys()];
    const start = Math.max(firstFrom(x, left) - 1, 0);
    const stop = Math.min(firstFrom(x, right) + 2, x.length);
    const step = stop - start <= 2 * BINS ? 1 : Math.ceil((stop - start) / BINS);
    const places = [];
    for (let first = start; first < stop; first += step) {
      let [lowest, highest] = [first, first];
      for (let index = first; index < Math.min(first + step, stop); index++) {
        if (y[index] < y[lowest] || Number.isNaN(y[lowest])) lowest = index;
        if (y[index] > y[highest] || Number.isNaN(y[highest])) highest = index;
      }
      places.push(...new Set([Math.min(lowest, highest), Math.max(lowest, highest)]));
    }
    return places;
  }

  function converted({ limits: [left, right], second }, value) {
    if (!second) return "";
    const [label, low, high] = second;
    return `${escaped(label)} ${number(low + ((value - left) * (high - low)) / (right - left), null)}`;
  }

  function traces(panel, curve, span) {
    const places = visible(curve, span);
    const [x, y] = [arrays[curve.x], arrays[curve.y]];
    const named = (scale, values, place) =>
      scale.label || !scale.ticks.length ? `${escaped(scale.label)} ${number(values[place], values.decimals)}` : "";
    const trace = {
      x: places.map((place) => placed(panel.x, x[place])),
      y: places.map((place) => placed(panel.y, y[place])),
      text: places.map((place) =>
        [escaped(curve.label), named(panel.x, x, place), converted(panel.x, x[place]), named(panel.y, y, place)].filter(Boolean).join("<br>"),
      ),
      hoverinfo: "text",
      mode: curve.marker ? (curve.width ? "lines+markers" : "markers") : "lines",
      line: { color: tone(curve.colour), width: curve.width * 1.3, dash: curve.dash, shape: curve.steps ? "hv" : "linear" },
      marker: { color: tone(curve.colour), size: curve.marker * 1.3 },
      opacity: curve.opacity,
    };
    if (curve.low === null) return [trace];
    const low = places.map((place) => placed(panel.y, arrays[curve.low][place]));
    const fillcolor = tone(curve.colour) + Math.round(255 * curve.opacity).toString(16).padStart(2, "0");
    return [{ ...trace, y: low, hoverinfo: "skip" }, { ...trace, fill: "tonexty", fillcolor, opacity: 1 }];
  }

  function axis(scale, range) {
    const chosen = scale.ticks.length && (scale.kind === "symlog" || !scale.label);
    return {
      title: { text: escaped(scale.label), standoff: 6 },
      type: scale.kind === "log" ? "log" : "linear",
      range: range ?? scale.limits.map((value) => ranged(scale, value)),
      tickvals: chosen ? scale.ticks.map(([value]) => placed(scale, value)) : undefined,
      ticktext: chosen ? scale.ticks.map(([, name]) => escaped(name)) : undefined,
      minorloglabels: "complete",
      exponentformat: "none",
      separatethousands: true,
      gridcolor: theme("grid"),
      linecolor: theme("quiet"),
      zeroline: false,
      automargin: true,
    };
  }

  function shape(panel, rule) {
    const other = rule.axis === "x" ? "y" : "x";
    const stripe = rule.start !== rule.stop;
    return {
      type: stripe ? "rect" : "line",
      layer: stripe ? "below" : "above",
      [`${other}ref`]: "paper",
      [`${other}0`]: 0,
      [`${other}1`]: 1,
      [`${rule.axis}0`]: placed(panel[rule.axis], rule.start),
      [`${rule.axis}1`]: placed(panel[rule.axis], rule.stop),
      line: { color: tone(rule.colour), width: stripe ? 0 : 1, dash: rule.dash },
      fillcolor: tone(rule.colour),
      opacity: stripe ? 0.2 : 1,
    };
  }

  function show(view) {
    const { panel, box } = view;
    const span = view.x?.map((value) => (panel.x.kind === "log" ? 10 ** value : value)) ?? panel.x.limits;
    const rows = panel.y.label ? 0 : panel.y.ticks.length;
    const layout = {
      xaxis: { ...axis(panel.x, view.x), tickangle: 0, nticks: Math.max(3, Math.floor(box.clientWidth / 90)) },
      yaxis: axis(panel.y, view.y),
      width: box.clientWidth,
      height: rows ? 70 + rows * (panel.y.ticks.some(([, name]) => name.includes("\n")) ? 34 : 22) : view.height,
      margin: { l: 48, r: 14, t: 8, b: 40 },
      font: { family: "system-ui, sans-serif", size: 12, color: theme("text") },
      paper_bgcolor: theme("paper"),
      plot_bgcolor: theme("paper"),
      showlegend: false,
      dragmode: dragZooms ? "zoom" : false,
      hovermode: "closest",
      hoverlabel: { bgcolor: theme("shade"), font: { color: theme("text") } },
      shapes: panel.rules.map((rule) => shape(panel, rule)),
      annotations: panel.texts.map(([x, y, text]) => ({
        x: ranged(panel.x, x), y: ranged(panel.y, y), text: escaped(text), showarrow: false, yanchor: "bottom",
      })),
    };
    const config = { displayModeBar: false, doubleClick: false, showTips: false };
    return Plotly.react(box, panel.curves.flatMap((curve) => traces(panel, curve, span)), layout, config);
  }

  function reset(siblings) {
    for (const view of siblings) show(Object.assign(view, { x: null, y: null }));
  }

  function follow(view, siblings) {
    view.box.on("plotly_doubleclick", () => reset(siblings));
    view.box.on("plotly_relayout", (change) => {
      const changed = (name) => Object.keys(change).some((key) => key.startsWith(`${name}axis.range`));
      if (changed("y")) view.y = [...view.box.layout.yaxis.range];
      if (!changed("x")) return;
      const x = [...view.box.layout.xaxis.range];
      for (const other of siblings) if (other.panel.group === view.panel.group) show(Object.assign(other, { x }));
    });
  }

  function addLegend(parent, entries) {
    const legend = element(parent, "div", "legend");
    for (const [label, entry] of new Map(entries.map((entry) => [entry.label, entry]))) {
      const item = element(legend, "span");
      const swatch = element(item, "i");
      swatch.style.borderTopColor = entry.colour === "#000000" ? "var(--text)" : entry.colour;
      swatch.style.borderTopStyle = entry.dash === "solid" ? "solid" : "dotted";
      item.append(label);
    }
  }

  async function addChart(figure) {
    const panels = data.figures[figure.dataset.chart];
    const chart = figure.insertBefore(document.createElement("div"), figure.querySelector("figcaption"));
    chart.className = "chart";
    const labelled = (panel) => [...panel.curves.filter((curve) => curve.in_legend), ...panel.rules.filter((rule) => rule.label)];
    const stacked = panels[0].columns === 1;
    if (!stacked) addLegend(chart, panels.flatMap(labelled));
    const grid = element(chart, "div", "panels");
    grid.style.setProperty("--columns", panels[0].columns);
    const siblings = panels.map((panel) => {
      const cell = element(grid, "div");
      if (panel.title) element(cell, "h3", "", panel.title);
      if (stacked) addLegend(cell, labelled(panel));
      return { panel, box: element(cell, "div", "panel"), height: panels.length > 2 ? 190 : 310, x: null, y: null };
    });
    const thinned = panels.some((panel) => panel.curves.some((curve) => curve.thinned));
    const limit = thinned ? "To stay small, the page holds only the highs and lows of long curves; the CSV file has all. " : "";
    const hint = element(chart, "p", "hint", `Drag to zoom, and point at a curve for its values. ${limit}`);
    element(hint, "button", "", "Show all").onclick = () => reset(siblings);
    if (touch) {
      element(hint, "button", "", "Switch between scrolling and zooming").onclick = () => {
        dragZooms = !dragZooms;
        views.forEach(show);
      };
    }
    figure.classList.add("zooms");
    for (const view of siblings) {
      await show(view);
      follow(view, siblings);
      views.push(view);
      await new Promise((resume) => setTimeout(resume));
    }
  }

  function refit() {
    for (const view of views) if (view.box.clientWidth && view.box.clientWidth !== view.box.layout.width) show(view);
  }

  async function start() {
    for (const figure of document.querySelectorAll("figure[data-chart]")) await addChart(figure);
    refit();
    new ResizeObserver(refit).observe(document.body);
    matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () => views.forEach(show));
    document.body.dataset.charts = "ready";
  }

  start();
})();
