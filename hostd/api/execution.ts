import type { ServerResponse } from 'node:http'
import type { CodeLine } from '../../protocol/code.ts'
import { oldGeneration } from '../../protocol/errors.ts'
import type { MachineExecution } from '../../protocol/host-api.ts'
import { codeLinesOf } from '../channel/code-output.ts'
import { GuestExecution } from '../channel/guest-replies.ts'
import { readRecords } from '../channel/records.ts'
import type { Log } from '../log.ts'
import type { Machine } from '../machines/machine.ts'
import { Feed } from './feed.ts'

/** The guest always sends an execution from its start, so what the reader has had is passed over here. */
export function sendExecution(
  machine: Machine,
  { id, skip }: MachineExecution,
  response: ServerResponse,
  log: Log,
): Promise<void> {
  const feed = new Feed<CodeLine>(machine, 'code', { wake: true, untilStandby: false }, response)
  let generation: number | undefined
  let sent = skip
  const requireGeneration = (): void => {
    generation ??= machine.record.generation
    if (generation !== machine.record.generation) throw oldGeneration(generation, machine.record.generation)
  }

  return feed.run(async () => {
    const [execution, stream] = await feed.open({ op: 'followCode', id }, GuestExecution, requireGeneration)
    feed.begin()
    let count = 0
    const send = async (line: CodeLine): Promise<void> => {
      if (++count <= sent && line.type !== 'end') return
      sent = count
      await feed.send(line)
    }
    await send({ type: 'started', ...execution })
    for await (const line of codeLinesOf(readRecords(stream))) await send(line)
  }, log)
}
