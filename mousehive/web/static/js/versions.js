// Every version of the drawing of each kind of board. The tab keeps them, whatever its address says.

const MOST_VERSIONS = 200;

const versionsOf = (noun) => JSON.parse(sessionStorage.getItem(noun) ?? "[]");
const store = (noun, versions) => sessionStorage.setItem(noun, JSON.stringify(versions.slice(-MOST_VERSIONS)));

export const latestDrawing = (noun) => versionsOf(noun).at(-1) ?? "";
export const canUndo = (noun) => versionsOf(noun).length > 1;

export function keepDrawing(noun, drawing) {
  if (drawing !== latestDrawing(noun)) store(noun, [...versionsOf(noun), drawing]);
}

export function undoDrawing(noun) {
  if (canUndo(noun)) store(noun, versionsOf(noun).slice(0, -1));
}
