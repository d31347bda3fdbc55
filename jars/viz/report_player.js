// Plays a scene from scenes.py on a canvas. drawing.py draws the same picture.
"use strict";
const [canvas, toggle, speed, slider, clock] = ["picture", "toggle", "speed", "time", "clock"].map((id) =>
  document.getElementById(id),
);
const scene = JSON.parse(document.getElementById("scene").textContent);
const pen = canvas.getContext("2d");
const last = scene.poses.length - 1;

const RING = Array.from({ length: 32 }, (_, i) => [Math.cos((i * Math.PI) / 16), Math.sin((i * Math.PI) / 16)]);
// From the rim to the highlight: the share of the radius, and how far the colour goes to black or white.
const COATS = [[1, -0.45], [0.88, -0.1], [0.66, 0.06], [0.36, 0.22]];

const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);
const add = (a, b, times = 1) => a.map((x, i) => x + times * b[i]);
const mix = (a, b, share) => add(a, add(b, a, -1), share);
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];

function place(pose, point) {
  const axis = pose.slice(4);
  const twist = cross(axis, point);
  return add(add(add(point, pose), twist, 2 * pose[3]), cross(axis, twist), 2);
}

// The convex hull of discs [x, y, radius]: in each direction, the point that lies farthest.
function outline(discs) {
  return RING.map((direction) => {
    const reach = (disc) => dot(direction, disc) + disc[2];
    const disc = discs.reduce((best, next) => (reach(next) > reach(best) ? next : best));
    return add(disc.slice(0, 2), direction, disc[2]);
  });
}

function fill(polygons, colour) {
  pen.beginPath();
  for (const polygon of polygons) polygon.forEach(([x, y], i) => (i ? pen.lineTo(x, y) : pen.moveTo(x, y)));
  pen.fillStyle = colour;
  pen.fill();
}

function drawFloor(target, project, placed) {
  const onFloor = ([x, y]) => project([x, y, scene.floor]);
  const reach = (0.6 * scene.distance) / scene.tile;
  const [x, y] = target.map((value) => value / scene.tile);
  for (let i = Math.floor(x - reach); i < x + reach; i++) {
    for (let j = Math.floor(y - reach); j < y + reach; j++) {
      const strength = 1 - Math.hypot(i + 0.5 - x, j + 0.5 - y) / reach;
      if ((i + j) % 2 || strength <= 0) continue;
      const corners = [[i, j], [i + 1, j], [i + 1, j + 1], [i, j + 1]];
      const pixels = corners.map(([a, b]) => onFloor([a * scene.tile, b * scene.tile]));
      fill([pixels], `rgb(120 138 170 / ${0.32 * strength})`);
    }
  }
  const shadow = ({ points, radius }) => outline(points.map(([a, b]) => [a, b, radius])).map(onFloor);
  fill(placed.filter((shape) => shape.body).map(shadow), "rgb(10 20 40 / 0.2)");
}

// `time` counts frames, and may lie between two.
function draw(time) {
  const width = (canvas.width = Math.round(canvas.clientWidth * devicePixelRatio));
  const height = (canvas.height = Math.round(canvas.clientHeight * devicePixelRatio));
  const [before, after, share] = [Math.floor(time), Math.ceil(time), time % 1];
  const target = mix(scene.targets[before], scene.targets[after], share);

  // Pixels, and the pixels that one unit spans there.
  function project(point) {
    const [right, up, forward] = scene.axes.map((axis) => dot(axis, add(point, target, -1)));
    const scale = (scene.zoom * height) / Math.max(1 + forward / scene.distance, 0.05);
    return [width / 2 + right * scale, height / 2 - up * scale, scale];
  }

  const placed = scene.shapes.map((shape) => {
    const [from, to] = [scene.poses[before][shape.body], scene.poses[after][shape.body]];
    const points = shape.points.map((point) => mix(place(from, point), place(to, point), share));
    const depth = points.reduce((sum, point) => sum + dot(point, scene.axes[2]), 0) / points.length;
    return { ...shape, points, depth };
  });
  if (scene.floor !== null) drawFloor(target, project, placed);
  placed.sort((a, b) => (a.body > 0) - (b.body > 0) || b.depth - a.depth);
  for (const shape of placed) {
    const discs = shape.points.map(project).map(([x, y, scale]) => [x, y, shape.radius * scale]);
    for (const [part, light] of COATS) {
      const rim = part === 1 ? height / 400 : 0;
      const coat = discs.map(([x, y, r]) => [x - 0.3 * (1 - part) * r, y - 0.5 * (1 - part) * r, part * r + rim]);
      const colour = mix(shape.colour, Array(3).fill(light > 0 ? 255 : 0), Math.abs(light));
      fill([outline(coat)], `rgb(${colour.join(" ")})`);
    }
  }
  const total = Math.round(scene.returns[before]).toLocaleString("en");
  clock.value = `${(time * scene.secondsAFrame).toFixed(1)} s · return ${total}`;
}

let playing = false;
let previous = null;

function setPlaying(value) {
  playing = value;
  previous = null;
  toggle.textContent = playing ? "Pause" : "Play";
}

function tick(now) {
  if (playing) {
    const frames = (((now - (previous ?? now)) / 1000) * speed.value) / scene.secondsAFrame;
    slider.value = (slider.valueAsNumber + frames) % last;
    previous = now;
    draw(slider.valueAsNumber);
  }
  requestAnimationFrame(tick);
}

slider.max = last;
slider.addEventListener("input", () => {
  setPlaying(false);
  draw(slider.valueAsNumber);
});
toggle.addEventListener("click", () => setPlaying(!playing && last > 0));
new ResizeObserver(() => draw(slider.valueAsNumber)).observe(canvas.parentElement);
setPlaying(last > 0 && !matchMedia("(prefers-reduced-motion: reduce)").matches);
requestAnimationFrame(tick);
