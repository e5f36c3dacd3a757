// The factor report's search. Names reach the page only as text nodes.
(() => {
  const MOST_MATCHES = 8;
  const [input, status, matches, answer, source] = ["", "-status", "-matches", "-answer", "-index"].map(
    (end) => document.getElementById(`factor-search${end}`),
  );
  const { noun, factors, items, users } = JSON.parse(source.textContent);

  const LETTERS = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ς: "σ" };
  const plain = (text) =>
    text.normalize("NFKD").toLowerCase()
      .replace(/[ßøłđıæœς]/g, (letter) => LETTERS[letter])
      .replace(/[\u0300-\u036f'’.]/g, "")
      .replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim();
  const withoutArticle = (words) => words.replace(/^(the|an?) | (the|an?)$/g, "");
  let spellings; // made at the first search

  const counted = (n, word) => `${n.toLocaleString("en")} ${word}${n === 1 ? "" : "s"}`;
  const element = (tag, className, ...children) => {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
  };
  const nameOf = ({ side, place }) => (side === users ? `${noun} ` : "") + side.names[place];
  const dot = ({ side, place }) => {
    const made = element("span", "dot");
    made.style.setProperty("--colour", factors[side.factors[place]]?.[1] ?? "#A9B0B8");
    return made;
  };
  const choice = (hit, chosen) => {
    const button = element("button", "", dot(hit), nameOf(hit));
    button.type = "button";
    button.addEventListener("click", () => chosen(button));
    return element("li", "", button);
  };

  const show = (hit, button) => {
    const { side, place } = hit;
    for (const other of matches.querySelectorAll("button")) other.setAttribute("aria-pressed", other === button);
    const number = side.factors[place];
    const facts = [counted(side.counts[place], side === users ? "item" : noun)];
    if (number >= 0) facts.push(`strongest in factor ${number}${factors[number] ? `: ${factors[number][0]}` : ""}`);
    const listed = side.lists[place].filter((item) => item >= 0).map((item) => {
      const next = { side: items, place: item };
      return choice(next, () => {
        show(next);
        answer.querySelector("button")?.focus();
      });
    });
    const heading = side === users ? "Recommended" : "Most like it";
    answer.replaceChildren(
      element("h3", "", nameOf(hit)),
      element("p", "quiet", dot(hit), facts.join(" · ")),
      element("h4", "", listed.length ? heading : "There is no item left to suggest."),
      element("ol", "", ...listed),
    );
  };

  // Items are stored by popularity, which settles the order within each grade of match.
  const find = (text) => {
    spellings ??= items.names.map((name) => ({
      all: ` ${plain(name)} `,
      main: withoutArticle(plain(name.replace(/\(.*/, ""))),
    }));
    const wanted = withoutArticle(plain(text));
    const words = wanted.split(" ");
    const typed = text.toLowerCase();
    const [whole, byId, byWords, byLetters] = [[], [], [], []];
    spellings.forEach(({ all, main }, place) => {
      const hit = { side: items, place };
      if (wanted && main === wanted) whole.push(hit);
      else if (items.ids[place].toLowerCase() === typed) byId.push(hit);
      else if (!wanted) items.names[place].includes(text) && byLetters.push(hit);
      else if (words.every((word) => all.includes(` ${word}`))) byWords.push(hit);
      else if (words.every((word) => all.includes(word))) byLetters.push(hit);
    });
    const id = typed.startsWith(`${noun} `) ? typed.slice(noun.length).trim() : typed;
    const [sameId, partOfId] = [[], []];
    users.names.forEach((name, place) => {
      const own = name.toLowerCase();
      if (own === id || own === typed) sameId.push({ side: users, place });
      else if (own.includes(id)) partOfId.push({ side: users, place });
    });
    return [...whole, ...sameId, ...byId, ...byWords, ...byLetters, ...partOfId];
  };

  const search = () => {
    const text = input.value.trim();
    const hits = text ? find(text) : [];
    const first = hits.slice(0, MOST_MATCHES);
    matches.replaceChildren(...first.map((hit) => choice(hit, (button) => show(hit, button))));
    if (hits.length > first.length) status.textContent = `The first ${first.length} of ${hits.length.toLocaleString("en")} matches.`;
    else if (hits.length) status.textContent = hits.length === 1 ? "1 match." : `${hits.length} matches.`;
    else status.textContent = text ? "Nothing matches." : "";
    if (hits.length) show(hits[0], matches.querySelector("button"));
    else answer.replaceChildren();
  };
  input.addEventListener("input", search);
  input.closest(".factor-search").addEventListener("keydown", (event) => {
    const stops = [input, ...matches.querySelectorAll("button")];
    const at = stops.indexOf(document.activeElement);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") {
      input.value = "";
      input.focus();
      search();
    } else if (step && at >= 0 && stops[at + step]) {
      event.preventDefault();
      stops[at + step].focus();
      if (stops[at + step] !== input) stops[at + step].click();
    }
  });
})();
