import { Cron } from 'croner'
import { ApiError, messageOf } from '../../protocol/errors.ts'
import type { Schedule } from '../../protocol/triggers.ts'

/** Null if it has no more times. It throws a 400 for one that cannot be read. */
export function nextTimeMs({ cron, timezone }: Schedule, afterMs: number): number | null {
  const invalid = (message: string): ApiError => new ApiError('invalid_request', `schedule.${message}`)
  const fields = cron.trim().split(/\s+/)
  if (fields.length !== 5 && !/^@[a-z]+$/.test(cron))
    throw invalid('cron: must have five fields, such as "30 9 * * 1-5": minute, hour, day, month and weekday.')
  try {
    Intl.DateTimeFormat('en', { timeZone: timezone })
  } catch {
    throw invalid('timezone: must be a name such as Europe/Paris.')
  }
  try {
    return new Cron(fields.join(' '), { timezone }).nextRun(new Date(afterMs))?.getTime() ?? null
  } catch (error) {
    throw invalid(
      `cron: ${messageOf(error)
        .replace(/^CronPattern: /, '')
        .slice(0, 300)}`,
    )
  }
}
