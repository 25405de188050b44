"use strict";
{
  const graph = document.querySelector(".flame");
  const search = document.querySelector("#search input");
  const all = (query) => graph.querySelectorAll(query);

  // A box fills the width, and so do those above it. With none, the whole graph is shown.
  const zoom = (box) => {
    all(".zoomed, .above").forEach((other) => other.classList.remove("zoomed", "above"));
    graph.classList.remove("above");
    if (!box) return;
    box.classList.add("zoomed");
    while (box !== graph) (box = box.parentNode).classList.add("above");
  };

  const find = () => {
    const text = search.value.trim().toLowerCase();
    let percent = 0;
    for (const label of all("b")) {
      const box = label.parentNode;
      const isFound = text !== "" && label.textContent.toLowerCase().includes(text);
      box.classList.toggle("found", isFound);
      // One that is called by another match is counted in that.
      if (isFound && !box.parentNode.closest(".found")) percent += Number(box.dataset.share);
    }
    graph.classList.toggle("searched", text !== "");
    document.querySelector("#search output").value = text && `${percent.toFixed(1)}% of the whole`;
  };

  graph.onclick = ({ target }) => {
    if (target.matches("b")) zoom(target.parentNode.matches(".zoomed") ? null : target.parentNode);
  };
  document.querySelector("#search button").onclick = () => zoom(null);
  document.addEventListener("keydown", ({ key }) => key === "Escape" && zoom(null));
  search.oninput = find;
  document.querySelector("#search").hidden = false;
}
