import { MachineCapture, MachineDiff, MachineExport, MachineHold, MachineLeave } from '../../protocol/host-archive.ts'
import { Differ } from '../diff/differ.ts'
import type { HostContext } from '../machines/context.ts'
import type { Machine } from '../machines/machine.ts'
import { exportImage } from '../templates/image-export.ts'
import { slowReply } from './replies.ts'
import { bodyOf, type HostApp, type HostRequest, type MachineOf } from './requests.ts'

export function addArchiveRoutes(app: HostApp, machineOf: MachineOf, host: HostContext): void {
  const differ = new Differ(host)
  const post = (action: string, work: (machine: Machine, c: HostRequest) => Promise<unknown>): unknown =>
    app.post(`/sandboxes/:id/${action}`, (c) => slowReply(work(machineOf(c), c), c.env.outgoing, host.log))

  post('hold', (machine, c) => machine.custody.hold(bodyOf(c, MachineHold)))
  post('release', (machine) => machine.custody.release().then(() => machine.status()))
  post('leave', (machine, c) => machine.custody.leave(bodyOf(c, MachineLeave)))
  post('stay', (machine) => machine.custody.stay().then(() => machine.status()))
  post('diff', (machine, c) => differ.compare(machine, bodyOf(c, MachineDiff)))
  post('export', (machine, c) => exportImage(host, machine, bodyOf(c, MachineExport).path))
  post('capture', async (machine, c) => {
    const { part } = bodyOf(c, MachineCapture)
    await machine.checkpointer.capture({ needsDisks: part !== 'whole' })
    const manifest = await machine.backup.flush(part)
    return { manifest, status: machine.status() }
  })
}
