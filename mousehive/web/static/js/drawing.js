// Edits to a drawing, which is a list of rows of symbols. The server says what the symbols are, and judges the result.

const cellsOf = (rows) => rows.map((row) => [...row]);
const rowsOf = (cells) => cells.map((row) => row.join(""));
const isIn = (rows, symbols) => [...symbols].some((symbol) => rows.join("").includes(symbol));
const replacing = (rows, symbols, by) => rowsOf(cellsOf(rows).map((row) => row.map((symbol) => (symbols.includes(symbol) ? by : symbol))));

// A quick pointer skips cells.
export function cellsBetween(from, to) {
  const steps = Math.max(Math.abs(to[0] - from[0]), Math.abs(to[1] - from[1]));
  return Array.from({ length: steps }, (_, step) => from.map((start, axis) => Math.round(start + ((to[axis] - start) * (step + 1)) / steps)));
}

export class Palette {
  constructor({ tools, legend, noun }) {
    this.legend = legend;
    this.noun = noun;
    this.tools = tools;
    [this.wall, this.floor] = tools;
  }

  toolOf(symbol) {
    return this.tools.find((tool) => tool.symbols.join("").includes(symbol));
  }

  nameOf(tool) {
    return tool === this.floor ? tool.look : this.legend[tool.look].name;
  }

  isPiece(symbol) {
    return ![this.wall, this.floor].includes(this.toolOf(symbol));
  }

  // Null if all of a numbered tool's pieces are in use.
  #nextSymbol(rows, { symbols }) {
    if (symbols.length === 1) return symbols[0];
    return symbols.find((each) => !isIn(rows, each))?.[0] ?? null;
  }

  // Numbered pieces close ranks when one is rubbed out.
  #renumbered(rows) {
    for (const { symbols } of this.tools) {
      symbols.filter((each) => isIn(rows, each)).forEach((each, index) => {
        if (each !== symbols[index]) rows = replacing(rows, each, symbols[index][0]);
      });
    }
    return rows;
  }

  write(rows, [row, column], symbol) {
    const cells = cellsOf(this.toolOf(symbol).is_single ? replacing(rows, symbol, this.floor.symbols[0]) : rows);
    cells[row][column] = symbol;
    return rowsOf(cells);
  }

  paint(rows, cell, tool) {
    const symbol = this.#nextSymbol(rows, tool);
    if (symbol === null) throw new Error(`There is no room for another ${this.nameOf(tool)}: a ${this.noun} holds at most ${tool.symbols.length}.`);
    const painted = this.write(rows, cell, symbol);
    return this.toolOf(rows[cell[0]][cell[1]]).symbols.length > 1 ? this.#renumbered(painted) : painted;
  }

  moved(rows, from, to) {
    return this.write(this.write(rows, from, this.floor.symbols[0]), to, rows[from[0]][from[1]]);
  }

  resized(rows, height, width) {
    return Array.from({ length: height }, (_, row) => (rows[row] ?? "").slice(0, width).padEnd(width, this.floor.symbols[0]));
  }

  withoutWalls(rows) {
    return replacing(rows, this.wall.symbols[0], this.floor.symbols[0]);
  }

  sceneOf(rows) {
    const pieces = [];
    const cells = cellsOf(rows).map((symbols, row) => symbols.map((symbol, column) => {
      const tool = this.toolOf(symbol);
      if (!this.isPiece(symbol)) return tool.look;
      pieces.push({ id: `${row},${column}`, look: tool.look, row, column, label: tool.symbols.length > 1 ? symbol : "" });
      return this.floor.look;
    }));
    return { cells, pieces };
  }
}
