import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import type { GuestFiles } from '../protocol/guest-files.ts'
import { buildOnce, describeFile, hashSources, recordHash } from './artifacts.ts'
import { prepareBuiltIns } from './built-in.ts'
import { compileGo, packInitramfs, stageModules } from './initramfs.ts'
import { progress, projectRoot, run } from './shell.ts'

/** In the order of their dependencies. */
const MODULES = [
  ['virtio_mmio', 'virtio_blk', 'virtio_console', 'libcrc32c', 'erofs', 'overlay'],
  ['dummy', 'nfnetlink', 'nf_defrag_ipv4', 'nf_defrag_ipv6', 'nf_conntrack', 'nf_nat'],
  ['nf_tables', 'nft_chain_nat', 'nft_redir', 'nft_fib', 'nft_fib_ipv4', 'nft_fib_ipv6', 'nft_fib_inet'],
  // For Docker. They must fit the kernel, so no image can bring them.
  ['llc', 'stp', 'bridge', 'br_netfilter', 'veth', 'nf_conntrack_netlink', 'x_tables', 'nft_compat'],
  ['xt_addrtype', 'xt_conntrack', 'xt_MASQUERADE', 'xt_nat', 'xt_tcpudp'],
].flat()

const KERNEL_COMPRESSIONS = [
  { program: 'zstd', magic: Buffer.from('28b52ffd', 'hex') },
  { program: 'xz', magic: Buffer.from('fd377a585a00', 'hex') },
]

/** An unpacked kernel boots by PVH, which saves an emulated guest seconds of decompression. */
function unpackKernel(packed: Buffer): Buffer {
  for (const { program, magic } of KERNEL_COMPRESSIONS) {
    const start = packed.indexOf(magic)
    if (start < 0) continue
    // The status is no guide: the decompressor fails on the bytes that follow the kernel.
    const { stdout } = spawnSync(program, ['-dc'], { input: packed.subarray(start), maxBuffer: 1 << 30 })
    if (stdout.subarray(0, 4).equals(Buffer.from('\x7fELF'))) return stdout
  }
  throw new Error("the guest kernel's compression is neither zstd nor xz")
}

async function buildImage(scratch: string): Promise<void> {
  progress('building the guest image from Debian packages (about two minutes, once)')
  run(path.join(projectRoot, 'guest/image/build-root'), [scratch])
  const [packed] = fs.globSync('kernel/boot/vmlinuz-*', { cwd: scratch })
  if (!packed) throw new Error("the guest kernel's package holds no kernel")
  fs.writeFileSync(path.join(scratch, 'vmlinux'), unpackKernel(fs.readFileSync(path.join(scratch, packed))))
  for (const name of ['vmlinux', 'image.erofs']) await recordHash(path.join(scratch, name))
}

async function buildInitramfs(scratch: string, image: string, cache: string): Promise<void> {
  progress('building the guest agent')
  const root = path.join(scratch, 'root')
  stageModules(image, MODULES, root)
  compileGo(cache, 'agent', path.join(root, 'init'))
  compileGo(cache, 'tsc', path.join(scratch, 'tsc'))
  packInitramfs(root, path.join(scratch, 'initramfs'))
  await recordHash(path.join(scratch, 'initramfs'))
  fs.rmSync(root, { recursive: true })
}

/** Builds what a guest boots from, unless the cache has it, and says where it is. */
export async function buildGuest(cache: string): Promise<Omit<GuestFiles, 'native'>> {
  const imageKey = hashSources(['guest/image/{build-root,customize}', 'guest/image/templates/*/packages'])
  const image = await buildOnce(path.join(cache, `image-${imageKey}`), buildImage)
  const kernel = describeFile(path.join(image, 'vmlinux'))
  const agentKey = hashSources(['guest/**/*.{go,s,mod,py,cjs}', 'setup/{guest,initramfs}.ts'], ['**/*_test.go'])
  const agent = await buildOnce(path.join(cache, `agent-${kernel.sha256.slice(0, 12)}-${agentKey}`), (scratch) =>
    buildInitramfs(scratch, image, cache),
  )
  return {
    format: 1,
    kernel,
    initramfs: describeFile(path.join(agent, 'initramfs')),
    image: describeFile(path.join(image, 'image.erofs')),
    tscProgram: path.join(agent, 'tsc'),
    templateProgram: await prepareBuiltIns(image),
  }
}
