"use strict";

const SIDE = 28; // MNIST fits each digit in a box of 20 pixels, and centres its mass in an image of 28.
const BOX = 20;
const PEN = 2.4;

/** A function from pixels to probabilities. The module imports nothing, and owns the memory of its tensors. */
async function loadModel(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`status ${response.status}`);
  const bytes = await response.arrayBuffer();
  const net = (await WebAssembly.instantiate(bytes)).instance.exports;
  const input = new Float32Array(net.memory.buffer, net.address_of_in_input(), net.size_of_in_input());
  const output = new Float32Array(net.memory.buffer, net.address_of_out_output(), net.size_of_out_output());
  const predict = (pixels) => {
    input.set(pixels);
    if (net.run() !== 0) throw new Error("The model failed.");
    return Array.from(output);
  };
  return { predict, size: bytes.byteLength };
}

function paint(canvas, strokes, width, place = (point) => point) {
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.clearRect(0, 0, canvas.width, canvas.height);
  Object.assign(pen, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    const [x, y] = place(stroke[0]);
    pen.beginPath();
    pen.moveTo(x - 0.01, y); // A tap leaves a dot.
    for (const point of stroke) pen.lineTo(...place(point));
    pen.stroke();
  }
  return pen;
}

/** Draws the strokes again as MNIST would have them, so that their size and place on the pad do not matter. */
function toPixels(strokes) {
  const [xs, ys] = [0, 1].map((axis) => strokes.flat().map((point) => point[axis]));
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  const scale = (BOX - PEN) / Math.max(Math.max(...xs) - left, Math.max(...ys) - top, 1);
  const render = (dx, dy) => {
    const place = ([x, y]) => [(x - left) * scale + dx, (y - top) * scale + dy];
    const { data } = paint(new OffscreenCanvas(SIDE, SIDE), strokes, PEN, place).getImageData(0, 0, SIDE, SIDE);
    return Float32Array.from({ length: SIDE * SIDE }, (_, index) => data[4 * index + 3]);
  };
  const first = render(PEN, PEN);
  const total = (weight) => first.reduce((sum, ink, index) => sum + ink * weight(index), 0);
  const shift = (position) => PEN + SIDE / 2 - total(position) / total(() => 1);
  return render(shift((index) => index % SIDE), shift((index) => Math.floor(index / SIDE)));
}

async function main() {
  const [pad, clear, digit, scores, status] = ["pad", "clear", "digit", "scores", "status"].map((id) =>
    document.getElementById(id),
  );
  const bars = Array.from({ length: 10 }, (_, index) => {
    const label = scores.appendChild(document.createElement("label"));
    label.append(index);
    return label.appendChild(Object.assign(document.createElement("progress"), { value: 0 }));
  });

  let model;
  try {
    model = await loadModel("digits.wasm");
  } catch (error) {
    status.textContent = `Cannot load digits.wasm (${error.message}). Run make_model.py, and serve this folder over HTTP.`;
    return;
  }
  status.textContent = `It is read in this page, by ${Math.round(model.size / 1000)} kB of WebAssembly.`;

  let strokes = [];
  const update = () => {
    paint(pad, strokes, 18);
    const probabilities = strokes.length ? model.predict(toPixels(strokes)) : [];
    bars.forEach((bar, index) => (bar.value = probabilities[index] ?? 0));
    digit.value = strokes.length ? probabilities.indexOf(Math.max(...probabilities)) : "";
  };
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    strokes.push([[event.offsetX, event.offsetY]]);
    update();
  };
  pad.onpointermove = (event) => {
    if (!pad.hasPointerCapture(event.pointerId)) return;
    strokes.at(-1)?.push([event.offsetX, event.offsetY]);
    update();
  };
  clear.onclick = () => {
    strokes = [];
    update();
  };
}

main();
