// Where a message is written, with its images.

import { fill, h } from "../dom.js";
import { icon } from "../icons.js";
import { iconButton, toast } from "../widgets.js";
import { picture } from "./turn.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/** The gateway checks this too. Here it keeps a huge file from being read at all. */
const IMAGE_BYTES = 10 * 2 ** 20;
const HAS_KEYBOARD = !matchMedia("(pointer: coarse)").matches;

export class Composer {
  /** @type {Picture[]} */
  #images = [];
  #previews = h("div", "previews");
  #text = h("textarea", { rows: 1, placeholder: "Message the agent", ariaLabel: "Message" });

  /**
   * @param {(text: string, images: Picture[]) => Promise<void>} store
   * @param {Element} stop
   */
  constructor(store, stop) {
    const files = h("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true, hidden: true });
    const attach = iconButton("image", "Add an image", () => files.click());
    const send = h("button", { className: "button primary square", title: "Send", ariaLabel: "Send" }, icon("send"));
    const form = h("form", "composer", this.#previews, h("div", "row", files, attach, this.#text, stop, send));
    this.element = form;

    files.onchange = () => this.#attach(files.files).then(() => (files.value = ""));
    form.onpaste = (event) => this.#attach(event.clipboardData?.files);
    form.ondragover = (event) => event.preventDefault();
    form.ondrop = (event) => {
      if (event.dataTransfer?.files.length) event.preventDefault();
      this.#attach(event.dataTransfer?.files);
    };
    this.#text.oninput = () => this.#fit();
    this.#text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || !HAS_KEYBOARD) return;
      event.preventDefault();
      form.requestSubmit();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit(store);
    };
  }

  focus() {
    if (HAS_KEYBOARD) this.#text.focus();
  }

  /**
   * Puts a message back, before whatever has been typed since.
   * @param {string} text
   * @param {Picture[]} images
   */
  restore(text, images) {
    this.#set([text, this.#text.value].filter(Boolean).join("\n"), [...images, ...this.#images]);
    this.focus();
  }

  /** @param {(text: string, images: Picture[]) => Promise<void>} store */
  #submit(store) {
    const [text, images] = [this.#text.value, this.#images];
    if (!text.trim() && !images.length) return;
    this.#set("", []);
    store(text, images).catch((error) => {
      this.restore(text, images);
      toast(`This browser cannot store the message: ${error}`);
    });
  }

  /** @param {FileList | null | undefined} files */
  async #attach(files) {
    for (const file of [...(files ?? [])]) {
      if (!IMAGE_TYPES.includes(file.type) || file.size > IMAGE_BYTES) {
        toast(`${file.name} is not a PNG, JPEG, GIF or WebP image of at most 10 MiB.`);
        continue;
      }
      const image = { media_type: file.type, data: await base64(file) };
      this.#set(this.#text.value, [...this.#images, image]);
    }
  }

  /**
   * @param {string} text
   * @param {Picture[]} images
   */
  #set(text, images) {
    this.#text.value = text;
    this.#images = images;
    const previews = images.map((image, index) => {
      const remove = () => this.#set(this.#text.value, images.toSpliced(index, 1));
      return h("div", {}, picture(image), iconButton("close", "Remove this image", remove));
    });
    fill(this.#previews, ...previews);
    this.#fit();
  }

  #fit() {
    this.#text.style.height = "auto";
    this.#text.style.height = `${this.#text.scrollHeight}px`;
  }
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1]);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
