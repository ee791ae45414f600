import path from 'node:path'
import type { GuestFiles } from '../protocol/guest-files.ts'
import { buildOnce, hashSources } from './artifacts.ts'
import { progress, run } from './shell.ts'

const FLAGS = ['-shared', '-fPIC', '-O2', '-Wall', '-Werror', '-I', 'node_modules/node-api-headers/include']

/** Compiles the two pieces of C by which hostd learns which pages a guest has written. */
export async function buildNative(cache: string): Promise<GuestFiles['native']> {
  const key = hashSources(['hostd/native/*', 'setup/native.ts'])
  const folder = await buildOnce(path.join(cache, `native-${key}`), (scratch) => {
    progress("compiling hostd's system calls")
    run('gcc', [...FLAGS, '-o', path.join(scratch, 'preload.so'), 'hostd/native/preload.c'])
    run('gcc', [...FLAGS, '-o', path.join(scratch, 'syscall.node'), 'hostd/native/syscall.c'])
  })
  return { preload: path.join(folder, 'preload.so'), addon: path.join(folder, 'syscall.node') }
}
