import { floorNames } from './floor/floor.ts'
import type { Samples } from './samples.ts'
import { NAMES } from './wakes.ts'

const [FLOOR, TUNED] = [floorNames('floor'), floorNames('tuned floor')]
const ROWS = [
  [FLOOR.answer, NAMES.read],
  [TUNED.frozen, FLOOR.frozen, NAMES.frozen, NAMES.awake],
  [TUNED.disk, FLOOR.disk, NAMES.disk, NAMES.createAndExec, NAMES.fork, NAMES.archive],
  [FLOOR.boot],
].flatMap((group) => [...group, null])
const TICKS_MS = [1, 10, 100, 1000, 10_000]
const LAYOUT = { left: 260, perDecade: 115, top: 56, perRow: 20 }
const COLOURS = { catnap: '#0b62a4', floor: '#767676', grid: '#ddd' }

function xOf(ms: number): number {
  return Math.round(LAYOUT.left + LAYOUT.perDecade * Math.log10(Math.max(1, ms)))
}

function rowOf(samples: Samples, name: string, y: number): string {
  const [median, tail] = [samples.percentile(name, 50), samples.percentile(name, 99)]
  const colour = Object.values(NAMES).includes(name) ? COLOURS.catnap : COLOURS.floor
  return [
    `<g fill="${colour}" transform="translate(0 ${y})">`,
    `<text x="${LAYOUT.left - 12}" y="4" text-anchor="end">${name}</text>`,
    `<path d="M${xOf(median)} 0H${xOf(tail)}" stroke="${colour}" stroke-width="2"/><circle cx="${xOf(median)}" r="4"/>`,
    `<text x="${xOf(tail) + 9}" y="4">${median.toFixed(median < 100 ? 1 : 0)}</text></g>`,
  ].join('')
}

/** An SVG of the wakes and the floor. Its only texts are the benchmark's own. */
export function plotWakes(samples: Samples, isEmulated: boolean): string {
  const [width, bottom] = [xOf(10_000) + 40, LAYOUT.top + (ROWS.length - 1) * LAYOUT.perRow]
  const title = `Milliseconds to an answer${isEmulated ? ', emulated' : ''}. A dot and its number are p50; the line ends at p99.`
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${bottom + 30}" font-family="sans-serif" font-size="13">`,
    `<rect width="100%" height="100%" fill="#fff"/><text x="12" y="22" font-weight="bold">${title}</text>`,
    ...TICKS_MS.map(
      (ms) =>
        `<path d="M${xOf(ms)} 40V${bottom}" stroke="${COLOURS.grid}"/>` +
        `<text x="${xOf(ms)}" y="${bottom + 18}" text-anchor="middle">${ms.toLocaleString('en')}</text>`,
    ),
    ...ROWS.flatMap((name, index) => (name ? rowOf(samples, name, LAYOUT.top + index * LAYOUT.perRow) : [])),
    '</svg>\n',
  ].join('\n')
}
