// A guest's disks and memory are looked at only by an agent, in a VM that reaches nothing and is then thrown away.
import { randomUUID } from 'node:crypto'
import { Link } from '../channel/link.ts'
import type { HostContext } from '../machines/context.ts'
import type { SnapshotStore } from '../snapshots/store.ts'
import type { Vmm } from '../vmm/vmm.ts'

export interface Inspection extends AsyncDisposable {
  link: Link
}

/** Runs the store's snapshot with its user code stopped. `equip` gets the VM before it runs. */
export async function inspect(
  { restorer, reservations }: HostContext,
  projectId: string,
  store: SnapshotStore,
  equip?: (vmm: Vmm) => Promise<void>,
): Promise<Inspection> {
  await using undo = new AsyncDisposableStack()
  const reservation = randomUUID()
  reservations.admitWake(reservation, store.manifest.size)
  undo.defer(() => reservations.release(reservation))
  const vmm = undo.adopt(await restorer.restore(projectId, store), (started) => started.kill())
  await equip?.(vmm)
  const link = new Link(() => {})
  void vmm.ended.then((reason) => link.restart(new Error(`the VM that reads the snapshot ended: ${reason}`)))
  link.connect(vmm.channel)
  link.control({ op: 'suspend' })
  await vmm.run()
  link.release()
  return Object.assign(undo.move(), { link })
}
