import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { promisify } from 'node:util'
import type { HostOptionsInput } from '../protocol/host-options.ts'
import { Check } from '../protocol/hosts.ts'
import { inPackage, scratchParent } from './paths.ts'

/** Has hostd boot a guest, and say what it found. `program` is a Node and the hostd for it to run. */
export async function checkHosting(
  settings: Pick<HostOptionsInput, 'accelerator' | 'cpuModel'>,
  [node, hostd]: [string, string] = [process.execPath, inPackage('hostd/main.ts')],
): Promise<Check[]> {
  await using folder = await fs.promises.mkdtempDisposable(path.join(scratchParent(), 'doctor-'))
  const options: HostOptionsInput = {
    ...settings,
    name: 'doctor',
    folder: folder.path,
    // The doctor's hostd joins nothing, so the URL is never used.
    workerUrl: 'http://localhost',
    guestFiles: inPackage('dist/guest.json'),
  }
  const { stdout } = await promisify(execFile)(node, [hostd, 'doctor', JSON.stringify(options)])
  return Check.array().parse(JSON.parse(stdout))
}
