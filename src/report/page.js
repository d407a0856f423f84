// Filters the report and draws its heat maps. Users' text enters the page only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const [{ seed, firstCode, verdicts, legend }, matrices] = JSON.parse(byId("data").textContent);
const AXES = ["device", "target", "type", "op"];
// Maps are made this many at a time, as the reader nears the last one.
const BATCH = 12;
const TALLEST = 520;
// Below this many pixels a cell has no room for its mark.
const LEGIBLE = 9;

const verdictNamed = Object.fromEntries(verdicts.map((v, rank) => [v.name, { ...v, rank }]));
const labels = [null, ...legend.map(([name, text]) => ({ ...verdictNamed[name], text }))];
const ranks = labels.map((label) => (label ? label.rank : -1));

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function swatch(verdict) {
  const made = element("span", `swatch ${verdict?.name ?? "untried"}`, verdict?.mark ?? "");
  made.ariaHidden = true;
  return made;
}

// The canvas takes its colours from the style sheet, by way of the legend.
let colours;
function readColours() {
  colours = labels.map((label) => {
    if (!label) return null;
    const style = getComputedStyle(byId("legend").querySelector(`.${label.name}`));
    const fill = style.backgroundColor;
    return { fill, ink: style.color, rgba: [...fill.match(/\d+/g).slice(0, 3).map(Number), 255] };
  });
}
const theme = (name) => getComputedStyle(document.body).getPropertyValue(name);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// The places in view that get a label: every 1st, 2nd, 5th, 10th and so on, at least `apart` apart.
function* labelled(start, span, apart) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(1, apart)));
  const every = [1, 2, 5, 10].map((n) => n * decade).find((n) => n >= apart);
  for (let at = every - 1 - (start % every); at < span; at += every) yield at;
}

// The map whose cell was last clicked or reached by a key.
let pinned = null;

class HeatMap {
  constructor(matrix) {
    this.matrix = matrix;
    this.size = [matrix.rows.length, matrix.columns.length];
    // The first row and column in view, and how many there are.
    this.start = [0, 0];
    this.span = [...this.size];
    this.cursor = this.worstIn([0, 0], this.size);

    const title = `${matrix.target} · ${matrix.type} ${matrix.op}`;
    const detail = `${matrix.device} · ${matrix.cases}${matrix.grouped ? " · worst of each class" : ""}`;
    this.buttons = [["+", "Zoom in", 1 / 4], ["−", "Zoom out", 4]].map(([text, name, factor]) => {
      const onclick = () => this.zoom(factor);
      return Object.assign(element("button", "", text), { title: name, ariaLabel: name, onclick });
    });
    const worst = swatch(verdictNamed[matrix.worst]);
    const caption = element("div", "caption", worst, element("h3", "", title), element("span", "soft", detail));
    caption.append(...this.buttons);
    const canvas = Object.assign(element("canvas", ""), { tabIndex: 0, role: "application" });
    canvas.ariaLabel = `${title} on ${matrix.device}: at worst ${matrix.worst}. Arrow keys move between cells.`;
    canvas.onmousemove = (event) => this.describe(this.cellAt(event));
    canvas.onmouseleave = () => pinned?.describe(pinned.cursor);
    canvas.onclick = (event) => this.pin(this.cellAt(event));
    canvas.ondblclick = () => this.zoom(1 / 4);
    canvas.onfocus = () => this.pin(this.cursor);
    canvas.onkeydown = (event) => this.press(event);
    this.canvas = canvas;
    this.card = element("section", `panel map${this.size[1] > (matrix.grouped ? 14 : 10) ? " wide" : ""}`, caption, canvas);
    if (matrix.limit) this.card.append(element("p", "soft", matrix.limit));
  }

  code(row, column) {
    return this.matrix.cells.charCodeAt(row * this.size[1] + column) - firstCode;
  }

  worstIn([top, left], [bottom, right]) {
    let [worst, rank] = [[top, left], -1];
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const here = ranks[this.code(row, column)];
        if (here > rank) [worst, rank] = [[row, column], here];
      }
    }
    return worst;
  }

  // Where cells outnumber pixels, a tile shows the worst of several, so that no failure is lost.
  worstOfTile(row, column) {
    const edge = (axis, tile) => this.start[axis] + Math.floor((tile * this.span[axis]) / this.tiles[axis]);
    return this.worstIn([edge(0, row), edge(1, column)], [edge(0, row + 1), edge(1, column + 1)]);
  }

  cellAt(event) {
    const box = this.canvas.getBoundingClientRect();
    const point = [event.clientY - box.top, event.clientX - box.left];
    const tile = point.map((at, axis) => Math.floor((at - this.margin[axis]) / this.step[axis]));
    return tile.every((at, axis) => at >= 0 && at < this.tiles[axis]) ? this.worstOfTile(...tile) : null;
  }

  describe(cell) {
    if (!cell) return;
    const { matrix } = this;
    const [row, column] = cell;
    const label = labels[this.code(row, column)];
    const example = matrix.examples[row * this.size[1] + column];
    const [down, across] = matrix.corner.split(" \\ ");
    const [shape, flags] = example ?? [`${down} ${matrix.rows[row]}, ${across} ${matrix.columns[column]}`, ""];
    const [, counts] = matrix.counts.findLast(([from]) => from <= row * this.size[1] + column);
    const where = ` · ${shape}${counts && ` · ${counts}`} · ${matrix.target} on ${matrix.device}, ${matrix.type} ${matrix.op}`;
    byId("verdict").className = "";
    byId("verdict").replaceChildren(swatch(label), " ", element("b", "", label?.text ?? "not tried"), where);
    // A cell that was not tried has a case to replay only if its row and column say everything.
    const known = example || (!matrix.grouped && !matrix.projected);
    const flag = (side) => (matrix.named && !side.startsWith("wg ") ? ` --dim ${side.replace(" ", "=")}` : ` --${side}`);
    const sides = shape.split(", ").map(flag).join("");
    byId("command").textContent = known ? `${matrix.command}${sides} --seed ${seed}${flags}` : "";
    byId("command").parentNode.hidden = !known;
  }

  pin(cell) {
    if (!cell) return;
    const former = pinned;
    [pinned, this.cursor] = [this, cell];
    this.start = this.start.map((start, axis) => clamp(start, cell[axis] - this.span[axis] + 1, cell[axis]));
    if (former !== this) former?.draw();
    this.draw();
    this.describe(cell);
  }

  zoom(factor) {
    for (const axis of [0, 1]) {
      const size = this.size[axis];
      const span = clamp(Math.round(this.span[axis] * factor), Math.min(size, 24), size);
      this.span[axis] = span;
      this.start[axis] = clamp(this.cursor[axis] - (span >> 1), 0, size - span);
    }
    this.pin(this.cursor);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [rows, columns] = this.span;
    const move = {
      ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
      PageUp: [-rows, 0], PageDown: [rows, 0], Home: [0, -columns], End: [0, columns],
    }[event.key];
    const factor = { "+": 1 / 4, "=": 1 / 4, "-": 4 }[event.key];
    if (move) this.pin(this.cursor.map((at, axis) => clamp(at + move[axis], 0, this.size[axis] - 1)));
    if (factor) this.zoom(factor);
    if (move || factor) event.preventDefault();
  }

  draw() {
    const { canvas, matrix, start, span } = this;
    const pen = canvas.getContext("2d");
    const font = "10px system-ui, sans-serif";
    pen.font = font;
    const lastRow = matrix.rows.slice(matrix.grouped ? 0 : -1);
    const left = Math.ceil(Math.max(...[...lastRow, matrix.corner].map((t) => pen.measureText(t).width))) + 10;
    this.margin = [matrix.grouped ? 44 : 20, left];
    const room = [TALLEST, Math.max(60, this.card.clientWidth - 36 - left - 8)];
    this.tiles = span.map((count, axis) => Math.min(count, room[axis]));
    this.step = this.tiles.map((count, axis) => {
      const step = Math.min([20, 64][axis], room[axis] / count);
      return step >= LEGIBLE ? Math.floor(step) : step;
    });
    const [height, width] = this.step.map((step, axis) => Math.ceil(this.margin[axis] + step * this.tiles[axis]) + [4, 8][axis]);
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(left, this.margin[0]);
    Object.assign(pen, { font, textBaseline: "middle" });
    this.drawAxes(pen);

    const legible = Math.min(...this.step) >= LEGIBLE;
    if (legible) this.drawCells(pen);
    else this.drawPixels(pen);
    const whole = span.every((count, axis) => count === this.size[axis]);
    this.buttons.forEach((button, out) => {
      button.hidden = whole && (legible || Math.max(...span) <= 24);
      button.disabled = out ? whole : Math.max(...span) <= 24;
    });

    // The cursor starts at the worst cell, which points out a failure that is one pixel large.
    if (pinned !== this && (legible || !labels[this.code(...this.cursor)]?.fails)) return;
    const [h, w] = span.map((count, axis) => (this.step[axis] * this.tiles[axis]) / count);
    const [y, x] = [(this.cursor[0] - start[0]) * h, (this.cursor[1] - start[1]) * w];
    const grow = legible ? 0 : 3;
    Object.assign(pen, { strokeStyle: theme("--text"), lineWidth: 2 });
    pen.strokeRect(x - grow, y - grow, w + 2 * grow - 1, h + 2 * grow - 1);
  }

  drawAxes(pen) {
    const { matrix, start, span } = this;
    const [h, w] = span.map((count, axis) => (this.step[axis] * this.tiles[axis]) / count);
    Object.assign(pen, { fillStyle: theme("--soft"), textAlign: "right" });
    pen.fillText(matrix.corner, -10, -10);
    for (const row of labelled(start[0], span[0], (h < LEGIBLE ? 24 : 11) / h)) {
      pen.fillText(matrix.rows[start[0] + row], -8, Math.max(4, (row + 0.5) * h));
    }
    pen.textAlign = "center";
    const widest = pen.measureText(matrix.columns[start[1] + span[1] - 1]).width;
    const apart = matrix.grouped ? 1 : (widest + (w < LEGIBLE ? 24 : 2)) / w;
    for (const column of labelled(start[1], span[1], apart)) {
      const name = matrix.columns[start[1] + column];
      const lines = name.replace("..", ".. ").trim().split(" ");
      const top = lines.length > 1 ? -34 : -10;
      // A kind of class is named once, above its first column.
      if (lines.length > 1 && matrix.columns[column - 1]?.startsWith(lines[0])) lines[0] = "";
      else if (lines.length > 1) pen.fillRect(column * w - 1, -40, 0.5, 38);
      const half = Math.min(widest, pen.measureText(name).width) / 2;
      const x = matrix.grouped ? (column + 0.5) * w : clamp((column + 0.5) * w, half - 4, span[1] * w + 8 - half);
      lines.forEach((text, at) => pen.fillText(text, x, top + 12 * at, matrix.grouped ? w - 4 : undefined));
    }
  }

  drawCells(pen) {
    const [h, w] = this.step;
    pen.font = `700 ${Math.min(11, h - 1, w)}px ${theme("--mono")}`;
    pen.strokeStyle = theme("--idle");
    for (let row = 0; row < this.span[0]; row++) {
      for (let column = 0; column < this.span[1]; column++) {
        const code = this.code(this.start[0] + row, this.start[1] + column);
        if (!code) {
          pen.strokeRect(column * w + 0.5, row * h + 0.5, w - 2, h - 2);
          continue;
        }
        pen.fillStyle = colours[code].fill;
        pen.fillRect(column * w, row * h, w - 1, h - 1);
        pen.fillStyle = colours[code].ink;
        pen.fillText(labels[code].mark, (column + 0.5) * w - 0.5, (row + 0.5) * h);
      }
    }
  }

  drawPixels(pen) {
    const [height, width] = this.tiles;
    const image = new ImageData(width, height);
    for (let row = 0; row < height; row++) {
      for (let column = 0; column < width; column++) {
        const cell = this.worstOfTile(row, column);
        const colour = colours[this.code(cell[0], cell[1])];
        if (colour) image.data.set(colour.rgba, 4 * (row * width + column));
      }
    }
    const sheet = Object.assign(element("canvas", ""), { width, height });
    sheet.getContext("2d").putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(sheet, 0, 0, width * this.step[1], height * this.step[0]);
  }
}

const form = byId("filters").elements;
let chosen = [];
let maps = [];

function showMore() {
  const batch = chosen.slice(maps.length, maps.length + BATCH).map((matrix) => new HeatMap(matrix));
  byId("maps").append(...batch.map((map) => map.card));
  batch.forEach((map) => map.draw());
  maps.push(...batch);
  byId("more").hidden = maps.length === chosen.length;
  byId("more").textContent = `Show more (${chosen.length - maps.length} left)`;
}

function filter() {
  const admits = (valuesOf) => AXES.every((axis) => !form[axis].value || valuesOf(axis).includes(form[axis].value));
  const findings = [...document.querySelectorAll(".finding")];
  for (const finding of findings) {
    const scope = JSON.parse(finding.dataset.scope);
    finding.hidden = !admits((axis) => scope[axis]);
  }
  const fails = (matrix) => verdictNamed[matrix.worst]?.fails;
  chosen = matrices.filter((m) => admits((axis) => [m[axis]]) && (fails(m) || !form.failing.checked));
  const left = findings.filter((finding) => finding.hidden).length;
  byId("shown").value = `Matrices: ${chosen.length} of ${matrices.length}${left ? `; findings hidden: ${left}` : ""}`;
  [maps, pinned] = [[], null];
  byId("maps").replaceChildren();
  showMore();
}

function redraw() {
  readColours();
  maps.forEach((map) => map.draw());
}

const key = (verdict) => element("li", "", swatch(verdict), ` ${verdict?.name ?? "not tried"}`);
const present = verdicts.filter((verdict) => legend.some(([name]) => name === verdict.name));
byId("legend").append(...present.map(key), key(null));
const naturally = new Intl.Collator("en", { numeric: true }).compare;
for (const axis of AXES) {
  const values = [...new Set(matrices.map((matrix) => matrix[axis]))].sort(naturally);
  form[axis].append(...values.map((value) => new Option(value, value)));
}
for (const button of document.querySelectorAll(".command button")) {
  button.onclick = async () => {
    const code = button.previousSibling;
    // Pages served over plain HTTP have no clipboard, so the text is selected too.
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(code.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
byId("filters").onchange = filter;
byId("more").onclick = showMore;
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && showMore()).observe(byId("more"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
addEventListener("resize", redraw);
readColours();
filter();
