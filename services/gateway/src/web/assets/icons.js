// The logo, and line icons that are each one path on a 24 by 24 grid.

import { h } from "./dom.js";

const PATHS = {
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.3v.1",
  chevron: "m9 6 6 6-6 6",
  close: "m6 6 12 12M18 6 6 18",
  control: "M4 7h9m4 0h3M4 17h3m4 0h9M13 7a2 2 0 1 0 4 0 2 2 0 1 0-4 0M7 17a2 2 0 1 0 4 0 2 2 0 1 0-4 0",
  image: "M4 6a2 2 0 0 1 2-2h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2zM4 16l5-5 8 9M15.5 8.5v.1",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  menu: "M4 7h16M4 12h16M4 17h16",
  plus: "M12 5v14M5 12h14",
  restart: "M4.5 12a7.5 7.5 0 1 0 2.5-5.6L4.5 9M4.5 4v5h5",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  timeline: "M3 12h4l3 7 4-14 3 7h4",
};
const SVG = "http://www.w3.org/2000/svg";

/** @param {keyof typeof PATHS} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.classList.add("icon");
  svg.ariaHidden = "true";
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}

/** @param {number} size */
export const logo = (size) => h("img", { src: import.meta.resolve("./icon.svg"), alt: "", width: size, height: size });
