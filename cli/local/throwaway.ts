import fs from 'node:fs'
import path from 'node:path'
import type { HostOptionsInput } from '../../protocol/host-options.ts'
import { Catnap } from '../../sdk/index.ts'
import { scratchParent } from '../paths.ts'
import type { ClientFile } from './home.ts'
import { LocalPlatform } from './platform.ts'
import { stopSignal } from './signals.ts'

/** Runs some work on a platform of its own, which is gone afterwards, also after Ctrl-C. */
export async function withThrowawayPlatform(
  host: Partial<HostOptionsInput>,
  work: (catnap: Catnap, home: string, client: ClientFile) => Promise<void>,
): Promise<void> {
  const stopped = stopSignal().then(() => Promise.reject(new Error('Stopped.')))
  await using home = await fs.promises.mkdtempDisposable(path.join(scratchParent(), 'home-'))
  const onNotice = (message: string): void => console.error(`catnap: ${message}`)
  await using platform = new LocalPlatform({
    home: home.path,
    port: 0,
    listen: '127.0.0.1',
    hosts: 1,
    restart: true,
    host,
    onNotice,
  })
  const { client } = await Promise.race([platform.start(), stopped])
  await Promise.race([work(new Catnap({ ...client, maxRetries: 0 }), home.path, client), stopped])
}
