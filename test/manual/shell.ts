import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { expect, onTestFinished, vi } from 'vitest'

/** Starts a script that ends at its first failure. With `tty`, it has a terminal. */
export function startShell(script, { tty = false, ...options }) {
  const [program, ...args] = tty
    ? ['script', '--quiet', '--flush', '--return', '--command', `stty rows 40 cols 120; ${script}`, '/dev/null']
    : ['bash', '-e', '-o', 'pipefail', '-c', script]
  const child = spawn(program, args, { ...options, detached: true, stdio: [tty ? 'pipe' : 'ignore', 'pipe', 'pipe'] })
  let [output, hasEnded] = ['', false]
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (more) => (output += more))
  const ended = once(child, 'close').finally(() => (hasEnded = true))
  const interrupt = async () => {
    if (!hasEnded) process.kill(-Number(child.pid), 'SIGINT')
    await ended
  }
  onTestFinished(interrupt)
  return {
    interrupt,
    type: (keys) => child.stdin.write(keys),
    async shows(pattern) {
      await vi.waitUntil(() => hasEnded || pattern.test(output), { timeout: 600_000 })
      expect(output, script).toMatch(pattern)
    },
    /** Returns all that it has printed. */
    async ends(status = 0) {
      expect((await ended)[0], `${script}\n${output}`).toBe(status)
      return output
    },
  }
}
