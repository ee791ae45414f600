const MICRO = 1_000_000

export function toMicroUsd(usd: number): number {
  return Math.round(usd * MICRO)
}

/** With cents from a dollar up. Below that it has every place that is not zero, since a sandbox costs millionths. */
export function describeUsd(microUsd: number): string {
  const usd = Math.abs(microUsd) / MICRO
  return `${microUsd < 0 ? '-' : ''}$${usd >= 1 ? usd.toFixed(2) : usd.toFixed(6).replace(/0{1,4}$/, '')}`
}
