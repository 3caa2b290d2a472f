// The board viewer. The page defines `examples` and `probabilityColours` before this script.
const COLUMN_COUNT = 9;
const PIECE_RADIUS = 0.36;
const MODEL_NAMES = { model: "planner", reference: "network" };
const KEY_OFFSETS = { ArrowLeft: -1, ArrowRight: 1 };

const getElement = (id) => document.getElementById(id);
let currentIndex = 0;

function appendShape(svg, tag, attributes, text = "") {
  const shape = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  svg.append(shape);
}

function getSquareColour(probability) {
  const [lowColour, highColour] = probabilityColours;
  return `color-mix(in srgb, ${highColour} ${100 * Math.sqrt(probability)}%, ${lowColour})`;
}

function drawBoard(svg, example, probabilities, moverColour) {
  const opponentColour = moverColour === "black" ? "white" : "black";
  svg.replaceChildren();
  example.board.forEach((cell, square) => {
    const x = square % COLUMN_COUNT;
    const y = Math.floor(square / COLUMN_COUNT);
    const probability = probabilities[square];
    const drawCircle = (style) => appendShape(svg, "circle", { cx: x + 0.5, cy: y + 0.5, ...style });

    const squareStyle = { fill: getSquareColour(probability), stroke: "gray", "stroke-width": 0.015 };
    appendShape(svg, "rect", { x, y, width: 1, height: 1, ...squareStyle });
    if (cell) {
      const fill = cell === 1 ? moverColour : opponentColour;
      drawCircle({ r: PIECE_RADIUS, fill, stroke: "black", "stroke-width": 0.02, class: "piece" });
    }
    if (square === example.last) drawCircle({ r: 0.08, fill: moverColour });
    if (square === example.move) {
      // The wider, dark ring keeps a white ring visible.
      drawCircle({ r: PIECE_RADIUS, fill: "none", stroke: "#444", "stroke-width": 0.1 });
      drawCircle({ r: PIECE_RADIUS, fill: "none", stroke: moverColour, "stroke-width": 0.065 });
    }
    if (probability >= 0.01) {
      const textStyle = { x: x + 0.5, y: y + 0.6, "text-anchor": "middle", "font-size": 0.3 };
      appendShape(svg, "text", textStyle, Math.round(100 * probability));
    }
  });
}

function showExample(index) {
  currentIndex = Math.min(Math.max(index, 0), examples.length - 1);
  const example = examples[currentIndex];
  const moverColour = example.move_number % 2 ? "black" : "white";
  getElement("count").textContent = `${currentIndex + 1} of ${examples.length}`;
  getElement("about").textContent =
    `Participant ${example.participant}, game ${example.game}, move ${example.move_number}, ` +
    `${moverColour} to play. KL ${example.kl.toFixed(2)}.`;
  for (const [role, name] of Object.entries(MODEL_NAMES)) {
    drawBoard(getElement(role), example, example[role], moverColour);
    const nll = example[`${role}_nll`];
    getElement(`${role}-caption`).textContent = `The ${name}: NLL ${nll.toFixed(2)}`;
  }
  getElement("previous").disabled = currentIndex === 0;
  getElement("next").disabled = currentIndex === examples.length - 1;
}

getElement("previous").onclick = () => showExample(currentIndex - 1);
getElement("next").onclick = () => showExample(currentIndex + 1);
document.onkeydown = (event) => showExample(currentIndex + (KEY_OFFSETS[event.key] ?? 0));
showExample(0);
