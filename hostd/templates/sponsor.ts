import type { CreateMachine, Stay } from '../../protocol/host-api.ts'
import { Egress } from '../egress/egress.ts'
import type { HostContext } from '../machines/context.ts'
import type { Sponsor } from '../snapshots/base-builder.ts'
import { Trace } from '../trace/trace.ts'

/**
 * A template's base is built with the rights of the first sandbox that wants it, to fetch its blobs and to borrow the
 * project's authority. It gets nothing else of that sandbox, since all the later ones share it.
 */
export function sponsorOf(host: HostContext, stay: Stay, request: CreateMachine, signal: AbortSignal): Sponsor {
  const { fetcher, fence, outside, records, log } = host
  const { projectId, authority } = request
  return {
    authority,
    signal,
    gather: (blobs, folder) =>
      fetcher.gather({ sandboxId: stay.id, epoch: stay.epoch, projectId, signal }, blobs, folder),
    openNetwork(link, network) {
      const settings = { ...request.settings, network, networkVersion: 0, secrets: [], watchedRun: null }
      const trace = new Trace(records.traces, stay.id, () => {})
      trace.close()
      const traffic = { admit: async () => fence.requireLifted() }
      return new Egress({ link, traffic, outside, trace, log, record: () => ({ ...stay, projectId, settings }) })
    },
  }
}
