import fs from 'node:fs'

/** A little less than an emulated guest's first command fills. */
const WARMED_BYTES = 12 << 20
const STEP_BYTES = 1 << 20

/**
 * Has the host back the start of an emulator's translation cache with memory, which a wake would otherwise wait for.
 * It writes back what it reads, so the VMM must not have run. Under KVM there is no such cache.
 */
export async function warmCodeCache(pid: number): Promise<void> {
  const [, from = '0', to = '0'] = /^(\w+)-(\w+) rwxp/m.exec(fs.readFileSync(`/proc/${pid}/maps`, 'utf8')) ?? []
  const start = Number.parseInt(from, 16)
  const end = Math.min(Number.parseInt(to, 16), start + WARMED_BYTES)
  await using memory = await fs.promises.open(`/proc/${pid}/mem`, 'r+')
  const bytes = Buffer.allocUnsafe(STEP_BYTES)
  for (let address = start; address < end; address += STEP_BYTES) {
    const { bytesRead } = await memory.read(bytes, 0, Math.min(STEP_BYTES, end - address), address)
    await memory.write(bytes, 0, bytesRead, address)
  }
}
