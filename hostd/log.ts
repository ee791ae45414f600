import { type Logger, pino } from 'pino'
import { loggedErrors } from './monitoring/counters.ts'

export type Log = Logger

const ERROR_LEVEL = 50

/** JSON lines on stdout. Commands, variables and file contents are never logged. */
export function createLog(host: string): Log {
  return pino({
    level: process.env.CATNAP_LOG_LEVEL ?? 'info',
    base: { host },
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (level) => ({ level }) },
    hooks: {
      logMethod(line, write, level) {
        if (level >= ERROR_LEVEL) loggedErrors.inc()
        write.apply(this, line)
      },
    },
  })
}
