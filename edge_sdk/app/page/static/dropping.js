// A file of readings, dropped on the page or chosen, and what the meter made of it.

import { toast } from "./actions.js";
import { meter } from "./figures.js";
import { $, draw, el, worded } from "./page.js";

const OPTIONS = ["column", "unit", "dates"];
let last; // The file stays at hand, in case the meter asks how to read it.

async function upload(file) {
  last = file;
  if (file.size > meter.file.most_bytes) {
    toast(`The page takes files of up to ${meter.file.most_bytes / 2 ** 20} MB. Give this one to \`edge-sdk run --source\`.`);
    return;
  }
  const query = new URLSearchParams([["name", file.name], ...OPTIONS.map((name) => [name, $(`file-${name}`).value])]);
  toast(`Sending ${file.name}…`);
  try {
    const response = await fetch(`api/file?${query}`, { method: "POST", headers: { "Content-Type": "application/octet-stream" }, body: file });
    if (response.ok) $("toast").replaceChildren();
    else toast((await response.json()).error);
  } catch {
    toast(`${file.name} did not reach the meter. Try again.`);
  }
  $("files").scrollIntoView({ block: "nearest" });
  document.dispatchEvent(new Event("changed"));
}

function begin(file) {
  $("file-form").reset();
  if (file) upload(file);
}

export function showFile() {
  const { name, state, messages, most_bytes: most } = meter.file;
  $("file-limit").textContent = most / 2 ** 20;
  $("files").classList.toggle("first", !meter.last_reading && !meter.running);
  draw("file-notes", [name, state, messages], () => (state === "reading" ? [`Reading ${name}…`] : messages)
    .map((text) => el("p", { className: `notice ${state === "refused" ? "bad" : "good"}` }, ...worded(text))));
  $("file-form").hidden = !(state === "refused" && last);
}

$("choose-file").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  begin(target.files[0]);
  target.value = "";
};
$("file-form").onsubmit = (event) => {
  event.preventDefault();
  upload(last);
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  begin(event.dataTransfer.files[0]);
};
