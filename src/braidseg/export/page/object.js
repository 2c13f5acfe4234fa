// The virtual object: a turning gem.

const SIDES = 6;
const TILT = 0.3; // radians by which it is seen from above
const SECONDS_PER_TURN = 8;

export function drawObject(context, place) {
  const { width, height } = context.canvas;
  const radius = Math.min(width, height) / 5;
  const turn = performance.now() / 1000 / SECONDS_PER_TURN;
  const corner = (side, reach, drop) => {
    const angle = 2 * Math.PI * (turn + side / SIDES);
    const down = drop * Math.cos(TILT) + reach * Math.cos(angle) * Math.sin(TILT);
    return [place.x * width + radius * reach * Math.sin(angle), place.y * height + radius * down];
  };
  const sides = [...Array(SIDES).keys()];
  const faces = [{ light: 0.9, corners: sides.map((n) => corner(n, 0.55, -0.7)) }];
  for (const n of sides) {
    const light = Math.cos(2 * Math.PI * (turn + (n + 1.2) / SIDES));
    const [left, right] = [corner(n, 1, -0.25), corner(n + 1, 1, -0.25)];
    faces.push({ light, corners: [left, right, corner(n + 1, 0.55, -0.7), corner(n, 0.55, -0.7)] });
    faces.push({ light: light - 0.9, corners: [right, left, corner(0, 0, 1)] });
  }
  Object.assign(context, { strokeStyle: "#e8fbff", lineWidth: radius / 70, lineJoin: "round" });
  for (const { light, corners } of faces.filter(isTowardsUs)) {
    context.beginPath();
    for (const [x, y] of corners) context.lineTo(x, y);
    context.closePath();
    context.fillStyle = `hsl(190 90% ${50 + 20 * light}%)`;
    context.fill();
    context.stroke();
  }
}

function isTowardsUs({ corners: [a, b, c] }) {
  return (b[0] - a[0]) * (c[1] - a[1]) < (b[1] - a[1]) * (c[0] - a[0]);
}
