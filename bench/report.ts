import { table } from '../cli/output.ts'
import { Samples } from './samples.ts'

export interface Target {
  name: string
  value: number
  atMost: number
  isMet: boolean
  /** The same ratio, to the floor that has catnap's kernel options and CPU model. */
  toTunedFloor?: number
}

/** All that one run has measured. */
export class Report {
  accelerator: string | undefined
  readonly samples = new Samples()
  readonly targets: Target[] = []
  /** What is not a time, by name. */
  readonly figures: Record<string, number> = {}
  /** Parts with a shape of their own: their JSON by name, and their text. */
  readonly details: Record<string, unknown> = {}
  readonly #texts: string[] = []

  median(name: string): number {
    return this.samples.percentile(name, 50)
  }

  target(name: string, value: number, atMost: number, toTunedFloor?: number): void {
    this.targets.push({ name, value, atMost, isMet: value <= atMost, toTunedFloor })
  }

  /** A target for the ratio of two medians. */
  ratio(measure: string, baseline: string, atMost: number, tunedBaseline?: string): void {
    const to = (name: string): number => this.median(measure) / this.median(name)
    this.target(`${measure} / ${baseline}`, to(baseline), atMost, tunedBaseline ? to(tunedBaseline) : undefined)
  }

  detail(name: string, value: unknown, text: string): void {
    this.details[name] = value
    this.#texts.push(text)
  }

  toJson(): object {
    return { measures: this.samples.summary(), figures: this.figures, targets: this.targets, ...this.details }
  }

  toText(): string {
    const times = this.samples.summary().map(({ name, p50Ms, p99Ms }) => [name, p50Ms.toFixed(1), p99Ms.toFixed(1)])
    const figures = Object.entries(this.figures).map(([name, value]) => [name, Number(value.toFixed(2))])
    const targets = this.targets.map(({ name, value, atMost, isMet, toTunedFloor }) => [
      name,
      value.toFixed(2),
      atMost,
      isMet ? 'met' : 'MISSED',
      toTunedFloor?.toFixed(2) ?? '',
    ])
    const tables = [
      [['ms; exec is /bin/true', 'p50', 'p99'], ...times],
      [['figure', ''], ...figures],
      [['target', 'measured', 'at most', '', 'to the tuned floor'], ...targets],
    ]
    return [...tables.filter((rows) => rows.length > 1).map(table), ...this.#texts].join('\n\n')
  }
}
