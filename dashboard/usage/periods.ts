const DAY_MS = 86_400_000

export const PERIODS = ['7 days', '30 days', 'this month', 'last month'] as const
export type Period = (typeof PERIODS)[number]

/** In UTC, as the API counts them. Oldest first. */
export function daysOf(period: Period, nowMs: number): string[] {
  const now = new Date(nowMs)
  const [year, month, day] = [now.getUTCFullYear(), now.getUTCMonth(), now.getUTCDate()]
  const todayMs = Date.UTC(year, month, day)
  const { firstMs, lastMs = todayMs }: { firstMs: number; lastMs?: number } = {
    '7 days': { firstMs: todayMs - 6 * DAY_MS },
    '30 days': { firstMs: todayMs - 29 * DAY_MS },
    'this month': { firstMs: Date.UTC(year, month, 1) },
    'last month': { firstMs: Date.UTC(year, month - 1, 1), lastMs: Date.UTC(year, month, 0) },
  }[period]
  return Array.from({ length: (lastMs - firstMs) / DAY_MS + 1 }, (_, index) =>
    new Date(firstMs + index * DAY_MS).toISOString().slice(0, 10),
  )
}

/** The top of a chart's scale: an even, round number, so that its half is whole and round too. */
export function scaleFor(most: number): number {
  for (let power = 1; ; power *= 10) {
    const top = [2, 4, 6, 10].map((step) => step * power).find((each) => each >= most)
    if (top !== undefined) return top
  }
}

/** A report prices every live sandbox, and its project's creates wait meanwhile. */
export const REPORT_EVERY_MS = 60_000
