// A host's streams, for readers in the Worker whose own clients cannot take up a stream that was cut.
import type { CodeLine } from '../../protocol/code.ts'
import { ApiError, isErrorCode } from '../../protocol/errors.ts'
import type { DetailedWatchLine } from '../../protocol/guest-results.ts'
import type { GuestTarget } from '../../protocol/guest.ts'
import type { MachineExecution, MachineOutput, MachineWatch } from '../../protocol/host-api.ts'
import { type ErrorLine, readLines } from '../../protocol/lines.ts'
import { offsetAfter, startOf } from '../../protocol/output.ts'
import type { OutputLine } from '../../protocol/processes.ts'
import type { RemoteSandbox } from '../sandboxes/remote.ts'

const MAX_CUTS_IN_A_ROW = 5
const PAUSE_MS = 200

export interface Heartbeat {
  type: 'heartbeat'
}

interface Feed<Line> {
  path: string
  /** Asks for what comes after the last line that was taken. */
  request(sudo: boolean): object
  onOpen?(headers: Headers): void
  /** Says whether the line is the last. */
  take(line: Line): boolean
}

function isOfType<Kind extends ErrorLine | Heartbeat>(line: { type: string }, type: Kind['type']): line is Kind {
  return line.type === type
}

/** It just ends if the signal fires. */
async function* follow<Line extends { type: string }>(
  sandbox: RemoteSandbox,
  feed: Feed<Line>,
  signal?: AbortSignal,
): AsyncGenerator<Line | Heartbeat> {
  for (let cuts = 0; cuts < MAX_CUTS_IN_A_ROW; cuts++) {
    const reply = await sandbox.send((sudo) => ({ method: 'POST', path: feed.path, json: feed.request(sudo) }))
    feed.onOpen?.(reply.headers)
    for await (const line of readLines<Line | Heartbeat | ErrorLine>(reply.body, signal, { withHeartbeats: true })) {
      if (isOfType<ErrorLine>(line, 'error')) {
        if (line.code === 'unavailable') break
        throw new ApiError(isErrorCode(line.code) ? line.code : 'guest_error', line.message)
      }
      const isLast = !isOfType<Heartbeat>(line, 'heartbeat') && feed.take(line)
      yield line
      if (isLast) return
      cuts = 0
    }
    if (signal?.aborted) return
    await scheduler.wait(PAUSE_MS)
  }
  throw new ApiError('unavailable', "The stream from the sandbox's host was cut off before its end.")
}

export function followOutput(
  sandbox: RemoteSandbox,
  query: Pick<MachineOutput, 'processId' | 'offset' | 'generation' | 'follow'>,
  signal?: AbortSignal,
): AsyncGenerator<OutputLine | Heartbeat> {
  const json: MachineOutput = { ...query, passive: false, wake: true, untilStandby: false }
  const feed: Feed<OutputLine> = {
    path: '/output',
    request: () => json,
    onOpen: (headers) => (json.generation = startOf(headers).generation),
    take(line) {
      json.offset = offsetAfter(line) ?? json.offset
      return line.type === 'exit' || line.type === 'running'
    },
  }
  return follow(sandbox, feed, signal)
}

export function followCell(
  sandbox: RemoteSandbox,
  id: string,
  signal?: AbortSignal,
): AsyncGenerator<CodeLine | Heartbeat> {
  const json: MachineExecution = { id, skip: 0 }
  const feed: Feed<CodeLine> = {
    path: '/execution',
    request: () => json,
    take({ type }) {
      json.skip++
      return type === 'end'
    },
  }
  return follow(sandbox, feed, signal)
}

export function followChanges(
  sandbox: RemoteSandbox,
  { target, recursive }: { target: GuestTarget; recursive: boolean },
  signal?: AbortSignal,
): AsyncGenerator<DetailedWatchLine | Heartbeat> {
  let cursor: string | undefined
  const fixed = { recursive, detailed: true, exclude: [], wake: true, untilStandby: false }
  const feed: Feed<DetailedWatchLine> = {
    path: '/watch',
    request: (sudo): MachineWatch => ({ ...fixed, target: { ...target, sudo }, cursor }),
    take(line) {
      if (line.type !== 'end') cursor = line.cursor
      return line.type === 'end'
    },
  }
  return follow(sandbox, feed, signal)
}
