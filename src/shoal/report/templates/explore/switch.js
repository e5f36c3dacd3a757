// The switch between levels. It runs before any figure is drawn, and so can keep the chosen level's
// sections as they were written.
{
  const { chosen, counted, data, element, state } = explore;
  const buttons = [...document.querySelectorAll(".switch button")];
  const sections = [...document.querySelectorAll("main > section")];
  const [headline, lead] = ["header h1", "header .finding"].map((selector) => document.querySelector(selector));
  const ofChosen = `the chosen level, of ${counted(chosen.k, "group")}`;

  const remade = new Set(data.levels.flatMap((level) => Object.keys(level.sections ?? {})));
  chosen.sections = Object.fromEntries([...remade].map((number) => [number, sections[number - 1].innerHTML]));
  chosen.headline = headline.textContent;
  chosen.lead = lead.textContent;

  const noteOn = ({ estimatedFrom, flag }) => [
    `The verdict above, the labels and the model are of ${ofChosen}. `,
    estimatedFrom ? `This level's figures are estimates, from ${counted(estimatedFrom, "row")}. ` : "",
    "To get this level instead, add ",
    element("code", "", flag),
  ];

  // Sections change their heights, and the one that is being read must stay where it is.
  const keepingPlace = (change) => {
    const read = sections.find((section) => section.getBoundingClientRect().bottom > innerHeight / 3);
    const top = read?.getBoundingClientRect().top;
    const isScrolled = sections[0].getBoundingClientRect().top < 0;
    change();
    if (read && isScrolled) scrollBy(0, read.getBoundingClientRect().top - top);
  };

  explore.watch(["level"], () => keepingPlace(() => {
    const { level } = state;
    buttons.forEach((button, place) => button.setAttribute("aria-pressed", data.levels[place] === level));
    headline.textContent = level.headline;
    lead.textContent = level.lead;
    document.getElementById("level-note").replaceChildren(...(level.isChosen ? [] : noteOn(level)));
    document.querySelectorAll(".of-chosen").forEach((note) => note.remove());
    sections.forEach((section, place) => {
      const number = place + 1;
      const own = level.sections[number];
      if (remade.has(`${number}`)) {
        section.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
        section.innerHTML = own ?? chosen.sections[number];
      }
      if (own === undefined && !level.isChosen && !data.anyLevel.includes(number)) {
        section.querySelector("h2").after(element("p", "of-chosen", `This section is of ${ofChosen}.`));
      }
    });
    drawFigures();
  }));

  buttons.forEach((button, place) => {
    button.addEventListener("click", () => {
      if (state.level !== data.levels[place]) explore.change({ level: data.levels[place], hidden: new Set() });
    });
    button.addEventListener("keydown", ({ key }) => {
      const next = buttons[place + { ArrowLeft: -1, ArrowRight: 1 }[key]];
      next?.focus();
      next?.click();
    });
  });
}
