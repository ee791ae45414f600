import { addAbortListener } from 'node:events'
import { ApiError, hasCode, messageOf } from '../../protocol/errors.ts'
import { ask } from '../channel/guest-call.ts'
import { NoResult } from '../channel/guest-replies.ts'
import { Link } from '../channel/link.ts'
import type { Stream } from '../channel/stream.ts'
import type { Hypervisor, Vmm } from '../vmm/vmm.ts'
import type { SnapshotStore } from './store.ts'

export const BOOT_TIMEOUT_MS = 600_000

/** The lines that name a cause, without the stack trace of a kernel panic, or else the last ones. */
function lastWords(consoleText: string): string {
  const lines = consoleText.split(/\r?\n/).filter((line) => line.trim() !== '')
  const causes = lines.filter((line) => /^agent: |BUG: |Oops: |RIP: |Kernel panic/.test(line))
  return (causes.length > 0 ? causes.slice(0, 4) : lines.slice(-3)).join(' | ').slice(0, 1000)
}

interface BootOptions {
  timeoutMs?: number
  prepare?: (link: Link) => Promise<void>
  onStream?: (stream: Stream) => void
  signal?: AbortSignal
}

/** Boots the store's disk, lets `prepare` call the agent, and returns the VM paused. */
export async function bootGuest(
  store: SnapshotStore,
  hypervisor: Hypervisor,
  { timeoutMs = BOOT_TIMEOUT_MS, prepare, onStream, signal }: BootOptions = {},
): Promise<Vmm> {
  const { hardware, size, image, kernel, initramfs } = store.manifest
  const boot = { kernel: store.pathOf(kernel), initramfs: store.pathOf(initramfs) }
  const vmm = await hypervisor.start({ hardware, size, image: store.pathOf(image), memoryFile: null, boot })
  const link = new Link(() => {}, onStream)
  void vmm.ended.then((reason) => link.restart(new Error(reason)))
  using _listener = signal && addAbortListener(signal, () => link.restart(new Error('it was given up')))
  try {
    await store.attachNewTops(vmm)
    await vmm.run()
    link.connect(vmm.channel)
    link.release()
    signal?.throwIfAborted()
    await ask(link, { op: 'ping' }, NoResult, timeoutMs)
    await prepare?.(link)
    link.disconnect()
    await vmm.pause()
    return vmm
  } catch (error) {
    const words = lastWords(await vmm.readConsole())
    await vmm.kill()
    signal?.throwIfAborted()
    if (hasCode(error, 'service_not_ready')) throw error
    throw new ApiError('guest_error', `The guest did not boot: ${messageOf(error)} ${words}`.trim(), { cause: error })
  }
}
