// The path through context space. Its shape is `ContextPath` in paths.py.
import { html, oneTabStop, show, svg } from "./dom.js";
import { extent } from "./report.js";

const [PATH_WIDTH, PATH_HEIGHT, PATH_MARGIN, NODE_RADIUS] = [280, 220, 18, 9];
const TURNS_DRAWN = 12;

/** `gap` is left free at the tip, for the circle that stands there. */
function arrow(kind, [x1, y1], [x2, y2], gap = 0) {
  const length = Math.hypot(x2 - x1, y2 - y1) - gap;
  if (length < 3) return null;
  const transform = `translate(${x1} ${y1}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
  return svg(
    `g.arrow.${kind}`,
    { transform },
    svg("line", { x2: Math.max(0, length - 6) }),
    svg("path", { d: `M${length} 0l-7 3.5v-7z` }),
  );
}

/** Centres the points in a box, with one scale for both axes. */
function fitting(points, width, height, margin) {
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => extent(points.map((point) => point[axis])));
  const scale = Math.min((width - 2 * margin) / (right - left || 1e-9), (height - 2 * margin) / (bottom - top || 1e-9));
  return ([x, y]) => [width / 2 + (x - (left + right) / 2) * scale, height / 2 + (y - (top + bottom) / 2) * scale];
}

/** The real and the predicted move of a turn. The first turn that the model read has none. */
export function moveOf(path, turn) {
  const at = turn - path?.start - 1;
  if (!(at >= 0)) return null;
  return {
    real: path.lengths[at][0],
    predicted: path.lengths[at][1],
    degrees: path.angles[at],
    end: path.predicted[at],
  };
}

function movesInWords({ real, predicted, degrees }) {
  if (!real) return "The conversation did not move.";
  if (!predicted) return "The model predicted no move here.";
  return `The real move is ${degrees}° off the predicted one, and ${(real / predicted).toFixed(1)}× as long.`;
}

/** One turn's two moves in their own plane, where the angle and both lengths are exact. */
export function movePicture(move) {
  const { real, predicted, degrees } = move;
  const angle = (degrees * Math.PI) / 180;
  const points = [
    [0, 0],
    [predicted, 0],
    [real * Math.cos(angle), -real * Math.sin(angle)],
  ];
  const [start, predictedEnd, realEnd] = points.map(fitting(points, 72, 52, 6));
  return html(
    ".move",
    svg(
      "svg",
      { viewBox: "0 0 72 52", "aria-hidden": "true" },
      arrow("predicted", start, predictedEnd),
      arrow("real", start, realEnd),
      svg("circle", { cx: start[0], cy: start[1], r: 2.5 }),
    ),
    html("span", movesInWords(move)),
  );
}

function pathDrawing({ path, messages }, flagged, chosen, onPick) {
  const first = Math.max(path.start, Math.min(chosen - TURNS_DRAWN / 2, messages.length - TURNS_DRAWN));
  const turns = [...messages.keys()].slice(first, first + TURNS_DRAWN);
  const moves = turns.slice(1);
  const stressed = moves.filter((turn) => turn === chosen || flagged.has(turn));
  const drawn = [
    ...turns.map((turn) => path.points[turn - path.start]),
    ...moves.map((turn) => moveOf(path, turn).end),
  ];
  const fit = fitting(drawn, PATH_WIDTH, PATH_HEIGHT, PATH_MARGIN);
  const at = (turn) => fit(path.points[turn - path.start]);

  const node = (turn) =>
    svg(
      `a.node.${messages[turn].role}`,
      {
        href: location.hash || "#",
        class: flagged.has(turn) && "flagged",
        "aria-label": `Turn ${turn + 1}`,
        "aria-current": turn === chosen && "true",
        onclick(event) {
          event.preventDefault();
          onPick(turn);
        },
      },
      svg("circle", { cx: at(turn)[0], cy: at(turn)[1], r: NODE_RADIUS }),
      svg("text", { x: at(turn)[0], y: at(turn)[1] }, turn + 1),
    );

  function stressedMove(turn) {
    const end = fit(moveOf(path, turn).end);
    return svg(
      "g",
      { class: turn !== chosen && "faint" },
      arrow("predicted", at(turn - 1), end, 5),
      svg("circle.expected", { cx: end[0], cy: end[1], r: 4 }),
      arrow("real", at(turn - 1), at(turn), NODE_RADIUS + 1),
    );
  }
  const part =
    turns.length < messages.length ? `Turns ${first + 1} to ${first + turns.length} of ${messages.length}. ` : "";
  return [
    oneTabStop(
      svg(
        "svg",
        { viewBox: `0 0 ${PATH_WIDTH} ${PATH_HEIGHT}`, role: "group", "aria-label": "Path through context space" },
        moves
          .filter((turn) => !stressed.includes(turn))
          .map((turn) => arrow("plain", at(turn - 1), at(turn), NODE_RADIUS + 1)),
        stressed.map(stressedMove),
        turns.map(node),
      ),
    ),
    html(".legend", html("span.key.real", "Real move"), html("span.key.predicted", "Predicted move")),
    html("p.note", `${part}Flattened to ${Math.round(100 * path.shown)}% of the movement, so gaps shrink.`),
  ];
}

export const similarityNote = (value) =>
  html(
    "span.similarity",
    { title: "How like the predicted move the real one is, from −1 to 1" },
    "s",
    html("sub", "k"),
    ` ${value.toFixed(2).replace("-", "−")}`,
  );

/** The picture, and the function that draws it around a turn. */
export function pathFigure(transcript, flagged, onPick) {
  const element = html("figure.path");
  function draw(turn) {
    const hadFocus = element.contains(document.activeElement);
    const move = moveOf(transcript.path, turn);
    const words = transcript.messages[turn].content
      ? move && movesInWords(move)
      : "An empty reply gets the worst value, whatever its move.";
    show(
      element,
      html("figcaption", "Path through context space"),
      pathDrawing(transcript, flagged, turn, onPick),
      move &&
        html(
          "p.chosen",
          html("b", `Turn ${turn + 1}`),
          " · ",
          similarityNote(transcript.similarities[turn]),
          html("br"),
          words,
        ),
    );
    if (hadFocus) element.querySelector("[aria-current]")?.focus({ preventScroll: true });
  }
  return [element, draw];
}
