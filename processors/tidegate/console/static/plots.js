// Plots as inline SVG, drawn at the width they are shown at so that their text stays one size.

import { el, svg } from "./dom.js";

export const dollars = (amount) =>
  `$${amount.toLocaleString("en", amount > 0 && amount < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;

// The top of an axis: a round number that holds the value, and whose half is round too.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((n) => n * power).find((n) => n >= value);
}

// Each column is {label, parts: [{name, value}]}. A part's name is its colour's class.
export function columns(data, { width, title, format, least }) {
  const [height, left, top, bottom] = [190, 58, 10, 26];
  const total = (column) => column.parts.reduce((sum, { value }) => sum + value, 0);
  const most = ceiling(Math.max(least, ...data.map(total)));
  const y = (value) => top + (height - top - bottom) * (1 - value / most);
  const pitch = (width - left) / data.length;
  const every = Math.ceil((data[0].label.length * 7 + 40) / pitch);
  const summary = data.filter(total).map((column) => `${column.label}: ${format(total(column))}`);
  return svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": `${title}. ${summary.join("; ")}`,
    },
    [0, most / 2, most].map((value) => [
      svg("line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]),
    data.map((column, index) => {
      let below = 0;
      const x = left + index * pitch;
      return [
        column.parts
          .filter(({ value }) => value > 0)
          .map(({ name, value }) => {
            below += value;
            return svg(
              "rect",
              {
                class: name,
                x: x + pitch * 0.14,
                width: pitch * 0.72,
                y: y(below),
                height: y(0) - y(value),
                rx: 1.5,
              },
              svg("title", {}, `${column.label}, ${name}: ${format(value)}`),
            );
          }),
        index % every === 0 &&
          x + column.label.length * 7 < width &&
          svg("text", { x, y: height - 6 }, column.label),
      ];
    }),
  );
}

// Each row is {label, name, value, behind, text}. `behind` is a paler bar under the value's own.
export function bars(data, { width, title }) {
  const pitch = 42;
  const most = Math.max(...data.map((row) => row.behind ?? row.value)) || 1;
  const summary = data.map((row) => `${row.label}: ${row.text}`).join("; ");
  const bar = (look, value, y) =>
    svg("rect", { class: look, y, width: Math.max(4, (width * value) / most), height: 8, rx: 4 });
  return svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${data.length * pitch}`,
      role: "img",
      "aria-label": `${title}. ${summary}`,
    },
    data.map((row, index) => {
      const y = index * pitch + 16;
      return [
        svg("text", { class: "label", y }, row.label),
        svg("text", { x: width, y, "text-anchor": "end" }, row.text),
        bar("track", most, y + 8),
        row.behind != null && bar(`${row.name} pale`, row.behind, y + 8),
        bar(row.name, row.value, y + 8),
      ];
    }),
  );
}

export const legend = (items) =>
  el(
    "ul.legend",
    {},
    items.map(({ name, label }) => el(`li.${name}`, {}, label)),
  );
