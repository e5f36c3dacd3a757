// The search for a column, a group or an id in a comparison's report.
{
  const MOST = 10;
  const { findings, people, names, unlisted } = JSON.parse(document.getElementById("who-data").textContent);
  const group = (number) => names[number] ?? `group ${number}`;
  const story = ([id, before, after]) => {
    if (before === null) return `${id} is new, in ${group(after)}`;
    if (after === null) return `${id} is gone, and was in ${group(before)}`;
    if (before === after) return `${id} stayed in ${group(after)}`;
    return `${id} moved from ${group(before)} to ${group(after)}`;
  };
  document.getElementById("who").addEventListener("input", (event) => {
    const wanted = event.target.value.trim().toLowerCase();
    const matching = (list) => (wanted ? list : [])
      .filter(([name]) => name.toLowerCase().includes(wanted))
      .sort((a, b) => a[0].length - b[0].length);
    const found = [...matching(findings).map((parts) => parts.join(" ")), ...matching(people).map(story)];
    const lines = found.slice(0, MOST);
    if (found.length > MOST) lines.push(`And ${(found.length - MOST).toLocaleString("en")} more.`);
    if (wanted && !found.length) {
      const rest = ` It leaves out ${unlisted.toLocaleString("en")} ids; moves.csv has all that changed.`;
      lines.push(`Nothing on this page matches.${unlisted ? rest : ""}`);
    }
    const items = lines.map((line) => Object.assign(document.createElement("li"), { textContent: line }));
    document.getElementById("who-found").replaceChildren(...items);
  });
}
