// Draws each [data-chart] with Chart.js, which is fetched only for a page that has one. charts.py says what to draw.
{
  const { library } = document.currentScript.dataset;
  const TONES = 6;
  const MARKS = {
    dots: { pointRadius: 3.5, pointHoverRadius: 6 },
    crosses: { pointStyle: "crossRot", pointRadius: 4, pointHoverRadius: 6, borderWidth: 1.25 },
    line: { showLine: true, pointRadius: 0, borderWidth: 1.25 },
    curve: { showLine: true, pointRadius: 2.5, borderWidth: 2 },
    steps: { showLine: true, stepped: true, pointRadius: 0, pointStyle: "line", borderWidth: 2 },
    dashes: { showLine: true, borderDash: [6, 4], pointRadius: 0, pointStyle: "line", borderWidth: 1.5 },
  };
  const DIGITS = new Intl.NumberFormat("en", { maximumFractionDigits: 8 });
  const colours = new Map();
  let loading;

  // A canvas cannot read light-dark(), so an element resolves it.
  function colour(name) {
    if (!colours.has(name)) {
      const probe = document.head.appendChild(document.createElement("meta"));
      probe.style.color = `var(--${name})`;
      colours.set(name, getComputedStyle(probe).color);
      probe.remove();
    }
    return colours.get(name);
  }

  // Powers of the base; with 2 and 5, or finer steps, between them where there would be too few.
  function logTicks(min, max, base) {
    const between = (steps, of) => {
      const ticks = [];
      for (let power = Math.floor(Math.log(min) / Math.log(of)); of ** power <= max; power++) {
        ticks.push(...steps.map((step) => step * of ** power).filter((value) => value >= min && value <= max));
      }
      return ticks;
    };
    const choices = [between([1], base), between([1, 2, 5], 10), between([1, 1.5, 2, 3, 4, 5, 6, 8], 10)];
    return choices.find((ticks) => ticks.length >= 3)?.map((value) => ({ value }));
  }

  function scale({ title, log, min, max, whole }, values) {
    min ??= Math.min(...values) / 1.25;
    max ??= Math.max(...values) * 1.25;
    if (max < 3 * min) log = null; // too narrow for round powers
    return {
      type: log ? "logarithmic" : "linear",
      min,
      max,
      title: { display: true, text: title, padding: 2 },
      grid: { color: colour("faint"), tickLength: 4 },
      border: { color: colour("line") },
      ticks: { callback: DIGITS.format, maxRotation: 0, autoSkipPadding: 12, includeBounds: false, precision: whole ? 0 : undefined },
      afterBuildTicks: (axis) => (axis.ticks = (log && logTicks(axis.min, axis.max, log)) || axis.ticks),
    };
  }

  function draw(box) {
    const { x, y, series } = JSON.parse(box.dataset.chart);
    const datasets = series.map(({ label, mark, tone, points }) => {
      const ink = colour(typeof tone === "number" ? `series${tone % TONES}` : tone);
      return { label, data: points, borderColor: ink, backgroundColor: ink, ...MARKS[mark] };
    });
    const points = series.flatMap((each) => each.points);
    const link = ([hit]) => hit && series[hit.datasetIndex].points[hit.index].href;
    new Chart(box.querySelector("canvas"), {
      type: "scatter",
      data: { datasets },
      options: {
        animation: false,
        maintainAspectRatio: false,
        scales: { x: scale(x, points.map((point) => point.x)), y: scale(y, points.map((point) => point.y)) },
        onClick: (event, hits) => link(hits) && location.assign(link(hits)),
        onHover: (event, hits) => (box.style.cursor = link(hits) ? "pointer" : ""),
        plugins: {
          legend: {
            position: box.clientWidth > 640 ? "right" : "top",
            align: "start",
            onClick: null,
            labels: { usePointStyle: true, boxWidth: 7, boxHeight: 7, filter: (item) => item.text },
          },
          tooltip: { filter: (item) => item.raw.note, callbacks: { label: (item) => item.raw.note } },
        },
      },
    });
  }

  function loadLibrary() {
    return (loading ??= new Promise((onload) => {
      const onerror = () => complain("The chart library did not load. Reload this page.");
      document.head.append(Object.assign(document.createElement("script"), { src: library, onload, onerror }));
    }));
  }

  async function drawAll(again) {
    const boxes = document.querySelectorAll("[data-chart]");
    if (again) colours.clear();
    if (!boxes.length) return;
    await loadLibrary();
    for (const chart of Object.values(Chart.instances)) if (again || !chart.canvas.isConnected) chart.destroy();
    Chart.defaults.color = colour("muted");
    Object.assign(Chart.defaults.font, { family: getComputedStyle(document.body).fontFamily, size: 11 });
    for (const box of boxes) if (!Chart.getChart(box.querySelector("canvas"))) draw(box);
  }

  if (document.querySelector("[data-chart]")) loadLibrary();
  addEventListener("arrived", () => drawAll(false));
  addEventListener("themed", () => drawAll(true));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(true));
}
