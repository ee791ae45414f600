import type { ServerResponse } from 'node:http'
import type { WatchLine } from '../../protocol/files.ts'
import type { MachineWatch } from '../../protocol/host-api.ts'
import { GuestFileEvent, GuestWatchHead } from '../channel/guest-replies.ts'
import { readItems } from '../channel/records.ts'
import type { Log } from '../log.ts'
import type { Machine } from '../machines/machine.ts'
import { Feed } from './feed.ts'

/** A cursor names one of the guest's watches, and the last of its events that the reader has. */
export function sendChanges(machine: Machine, query: MachineWatch, response: ServerResponse, log: Log): Promise<void> {
  const feed = new Feed<WatchLine>(machine, 'file', query, response)
  const { target, recursive, detailed, exclude } = query
  let { cursor } = query

  return feed.run(async () => {
    const [id = '', offset = 0] = cursor?.split('.') ?? []
    const request = { op: 'watch', target, recursive, detailed, exclude, id, offset: Number(offset) } as const
    const [watch, stream] = await feed.open(request, GuestWatchHead)
    feed.letSleep()
    feed.begin()
    cursor = `${watch.id}.${watch.seq}`
    // First, so that a reader who is cut off between the two lines is told again.
    if (id && id !== watch.id) await feed.send({ type: 'overflow', cursor })
    await feed.send({ type: 'watching', cursor })
    for await (const { seq, change, ...file } of readItems(stream, GuestFileEvent, Infinity)) {
      cursor = `${watch.id}.${seq}`
      await feed.send(change === 'overflow' ? { type: change, cursor } : { type: 'file', change, ...file, cursor })
    }
    await feed.send({ type: 'end' })
  }, log)
}
