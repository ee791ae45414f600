// Commands that hostd itself runs in a guest. They leave no entry among its processes.
import { hasCode } from '../../protocol/errors.ts'
import type { ExecResult } from '../../protocol/exec.ts'
import type { GuestCommand } from '../../protocol/guest.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { ask, encodeRequest, limitTime, malformed, readBody, readResult, unanswered } from './guest-call.ts'
import { GuestExecResult, NoResult } from './guest-replies.ts'
import type { Link } from './link.ts'
import type { Stream } from './stream.ts'

export async function readExec(stream: Stream, processId: string): Promise<ExecResult> {
  const { exit, truncated, stdoutBytes } = await readResult(stream, GuestExecResult)
  const output = await readBody(stream, stdoutBytes + LIMITS.outputBytes)
  if (output.length < stdoutBytes) throw malformed('less output than it announced')
  const [stdout, stderr] = [output.toString('utf8', 0, stdoutBytes), output.toString('utf8', stdoutBytes)]
  return { ...exit, stdout, stderr, truncated, processId }
}

export async function runErrand(link: Link, command: GuestCommand, timeoutMs: number): Promise<ExecResult> {
  const id = newId('process')
  using stream = link.open()
  using _timer = limitTime(stream, timeoutMs, () => unanswered(timeoutMs))
  await stream.write(encodeRequest({ op: 'exec', command: { ...command, id } }), { last: true })
  const result = await readExec(stream, id)
  await ask(link, { op: 'removeProcess', id }, NoResult, timeoutMs)
  return result
}

/** For a command that only warms a guest, and whose program an image need not have. */
export async function rehearse(link: Link, command: GuestCommand, timeoutMs: number): Promise<void> {
  await runErrand(link, { ...command, sudo: true }, timeoutMs).catch((error: unknown) => {
    if (!hasCode(error, 'invalid_request')) throw error
  })
}
