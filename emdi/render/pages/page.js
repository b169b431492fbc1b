"use strict";
const map = document.getElementById("map");
const tooltip = document.getElementById("tooltip");
const box = map.viewBox.baseVal;
const whole = { x: box.x, y: box.y, width: box.width, height: box.height };
const unitsPerPixel = () => 1 / map.getScreenCTM().a;

// Names, hatching and the scale bar keep their size on the screen.
function rescale() {
  const pixel = unitsPerPixel();
  map.style.setProperty("--pixel", pixel);
  document.getElementById("hatch").setAttribute("patternTransform", `rotate(45) scale(${pixel / 12})`);
  const most = 140 * pixel * map.dataset.metres;
  const power = 10 ** Math.floor(Math.log10(most));
  const metres = [5, 2, 1].map((step) => step * power).find((length) => length <= most);
  const scale = document.getElementById("scale");
  scale.style.width = `${(140 * metres) / most}px`;
  scale.textContent = metres >= 1000 ? `${metres / 1000} km` : `${metres} m`;
}

function zoom(factor, x = box.x + box.width / 2, y = box.y + box.height / 2) {
  factor = Math.max(factor, whole.width / 64 / box.width);
  const [width, height] = [box.width * factor, box.height * factor];
  Object.assign(box, width >= whole.width ? whole : { x: x - (x - box.x) * factor, y: y - (y - box.y) * factor, width, height });
  rescale();
}

function zoomAt(event, factor) {
  event.preventDefault();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  zoom(factor, x, y);
}

function showTip(event) {
  const text = event.target.closest("[data-tip]")?.dataset.tip;
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
}

for (const button of document.querySelectorAll("[data-zoom]")) button.onclick = () => zoom(button.dataset.zoom);
map.addEventListener("dblclick", (event) => zoomAt(event, 0.5));
map.addEventListener("wheel", (event) => event.ctrlKey && zoomAt(event, event.deltaY > 0 ? 1.25 : 0.8));
map.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  box.x -= event.movementX * unitsPerPixel();
  box.y -= event.movementY * unitsPerPixel();
});
document.addEventListener("pointermove", showTip);
document.addEventListener("pointerdown", showTip);
addEventListener("resize", rescale);
rescale();

// The slider only picks among whole areas, by numbers that the page shows anyway.
const slider = document.getElementById("threshold");
if (slider) {
  const values = JSON.parse(slider.dataset.values);
  const areas = map.querySelectorAll(".layer:not(.context) path");
  slider.oninput = () => {
    const level = slider.valueAsNumber;
    values.forEach((value, index) => areas[index].classList.toggle("off", value !== null && value < level));
    for (const row of document.querySelectorAll("tr[data-value]")) row.classList.toggle("off", row.dataset.value < level);
    document.getElementById("level").textContent = level.toLocaleString("en", { maximumSignificantDigits: 10 });
    document.getElementById("chosen").textContent = values.filter((value) => value !== null && value >= level).length;
  };
  slider.oninput();
}
