import type { z } from 'zod'
import type { ProcessChange } from '../../protocol/checkpoints.ts'
import { encodeRequest, limitTime, readResult, unanswered } from '../channel/guest-call.ts'
import { GuestResident, NoResult } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import { readItems } from '../channel/records.ts'

const MAX_PROCESSES = 10_000
const TIMEOUT_MS = 120_000

export type Resident = z.infer<typeof GuestResident>

export async function takeCensus(link: Link): Promise<Resident[]> {
  using stream = link.open()
  using _timer = limitTime(stream, TIMEOUT_MS, () => unanswered(TIMEOUT_MS))
  await stream.write(encodeRequest({ op: 'census' }), { last: true })
  await readResult(stream, NoResult)
  return await Array.fromAsync(readItems(stream, GuestResident, MAX_PROCESSES))
}

/** A process is the same one if it has the same number and began at the same tick. */
export function compareProcesses(before: Resident[], after: Resident[]): ProcessChange[] {
  const byKey = (all: Resident[]): Map<string, Resident> =>
    new Map(all.map((one) => [`${one.pid} ${one.startTicks}`, one]))
  const [old, present] = [byKey(before), byKey(after)]
  const changes = [...new Map([...old, ...present])].map(([key, { pid, cmd }]): ProcessChange => {
    const [was, is] = [old.get(key), present.get(key)]
    const isSame = was?.memoryBytes === is?.memoryBytes && was?.cmd === is?.cmd
    const change = was && is ? (isSame ? 'unchanged' : 'changed') : was ? 'removed' : 'added'
    return { pid, cmd, change, memoryBytesBefore: was?.memoryBytes ?? null, memoryBytesAfter: is?.memoryBytes ?? null }
  })
  return changes.toSorted((a, b) => a.pid - b.pid)
}
