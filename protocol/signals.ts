/** Linux's signals on x86-64, from number 1 on. A client's own numbers may differ. */
const NAMES = `HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
  CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`.split(/\s+/)
export const LAST_SIGNAL = 64

export function signalName(number: number): string {
  return `SIG${NAMES[number - 1] ?? number}`
}

/** Reads `SIGKILL`, `kill` and `9` alike. */
export function signalNumber(signal: string | number): number | null {
  const name = String(signal).toUpperCase().replace(/^SIG/, '')
  const number = /^\d{1,2}$/.test(name) ? Number(name) : NAMES.indexOf(name) + 1
  return number >= 1 && number <= LAST_SIGNAL ? number : null
}
