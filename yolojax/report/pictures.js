"use strict";
const MOST_CAPTIONS = 8;

function thinCaptions(figure) {
  const captions = [...figure.querySelectorAll(".scene")].map(
    (scene) => scene.querySelectorAll("g:not([hidden]) text").length);
  figure.classList.toggle("crowded", Math.max(...captions) > MOST_CAPTIONS);
}

for (const figure of document.querySelectorAll("figure[tabindex]")) {
  const enlarge = () => {
    figure.classList.toggle("enlarged");
    figure.scrollIntoView({ block: "nearest" });
  };
  figure.onclick = (event) => event.target.closest("figcaption") || enlarge();
  figure.onkeydown = (event) => event.key === "Enter" && enlarge();
  thinCaptions(figure);
}
