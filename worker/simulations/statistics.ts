// Intervals at 95% confidence.

const Z = 1.959964
/** Student's t for 1, 2 and 3 degrees of freedom. From there on a series is right to two places. */
const FIRST_T = [12.706, 4.303, 3.182]

export type Interval = [number, number]

export function mean(values: number[]): number | null {
  return values.length === 0 ? null : values.reduce((sum, value) => sum + value / values.length, 0)
}

/** Wilson's, which also holds for few runs and for rates near the ends. */
export function rateInterval(successes: number, count: number): Interval {
  const middle = successes + Z ** 2 / 2
  const spread = Z * Math.sqrt((successes * (count - successes)) / count + Z ** 2 / 4)
  const scale = count + Z ** 2
  return [successes === 0 ? 0 : (middle - spread) / scale, successes === count ? 1 : (middle + spread) / scale]
}

/** Whether the second rate is lower by more than chance explains, by Newcombe's interval for their difference. */
export function isRateLower(first: [successes: number, count: number], second: [number, number]): boolean {
  const [firstRate, secondRate] = [first[0] / first[1], second[0] / second[1]]
  return (
    firstRate - secondRate > Math.hypot(firstRate - rateInterval(...first)[0], rateInterval(...second)[1] - secondRate)
  )
}

export function criticalT(freedom: number): number {
  const whole = Math.max(1, Math.floor(freedom))
  return FIRST_T[whole - 1] ?? Z + 2.3723 / whole + 2.8225 / whole ** 2 + 2.5558 / whole ** 3 + 1.5895 / whole ** 4
}

export function meanInterval(values: number[]): Interval | null {
  if (values.length < 2) return null
  const middle = mean(values) ?? 0
  const variance = values.reduce((sum, value) => sum + (value - middle) ** 2, 0) / (values.length - 1)
  const spread = criticalT(values.length - 1) * Math.sqrt(variance / values.length)
  return Number.isFinite(spread) ? [middle - spread, middle + spread] : null
}

/** Whether the second of each pair is lower by more than chance explains, by Student's paired test. */
export function isMeanLower(pairs: [number, number][]): boolean {
  const [leastDrop = 0] = meanInterval(pairs.map(([first, second]) => first - second)) ?? []
  // Rounding would otherwise tell equal scores apart.
  return leastDrop > 1e-9 * Math.abs(mean(pairs.map(([first]) => first)) ?? 0)
}

/** Whether the second of each pair fails more often than chance explains, by McNemar's test. */
export function failsMoreOften(pairs: [boolean, boolean][]): boolean {
  const unlike = pairs.filter(([first, second]) => first !== second)
  return unlike.length > 0 && rateInterval(unlike.filter(([first]) => first).length, unlike.length)[0] > 0.5
}
