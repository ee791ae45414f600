import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { createRequire } from 'node:module'
import os from 'node:os'
import path from 'node:path'
import { beforeLeaving } from '../leaving.ts'
import { PRIVATE, toJsonText } from '../whole-files.ts'

const QUIET = {
  CI: 'true',
  WRANGLER_SEND_METRICS: 'false',
  WRANGLER_SEND_ERROR_REPORTS: 'false',
  WRANGLER_HIDE_BANNER: 'true',
  WRANGLER_NO_SKILLS_UPDATE_PROMPTS: 'true',
  WRANGLER_WRITE_LOGS: 'false',
}

/** The others could point wrangler at another Worker, environment, account or login than was asked for. */
function isPassedOn(variable: string): boolean {
  return (
    /^CLOUDFLARE_API_(TOKEN|BASE_URL)$|^WRANGLER_LOG$/.test(variable) ||
    !/^(CLOUDFLARE|CF|WRANGLER|WORKERS)_/.test(variable)
  )
}

/** Runs wrangler in a private folder of its own, where it finds no .env, cache or configuration but this one's. */
export class Wrangler implements Disposable {
  readonly #folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-deploy-'))
  /** The folder has the deployment's keys during an upload. */
  readonly #onSignal = beforeLeaving(() => this.#folder.remove())

  #write(name: string, value: object): string {
    const file = path.join(this.#folder.path, name)
    fs.writeFileSync(file, toJsonText(value), { mode: PRIVATE })
    return file
  }

  async run(config: object, args: string[]): Promise<void> {
    const program = path.join(createRequire(import.meta.url).resolve('wrangler/package.json'), '../bin/wrangler.js')
    const inherited = Object.entries(process.env).filter(([variable]) => isPassedOn(variable))
    // Its output goes to stderr, so that --json has stdout to itself.
    const child = spawn(process.execPath, [program, ...args, '--config', this.#write('wrangler.json', config)], {
      cwd: this.#folder.path,
      env: { ...Object.fromEntries(inherited), ...QUIET },
      stdio: ['ignore', 2, 2],
    })
    const [status] = await once(child, 'close')
    const name = args.join(' ').split(' --')[0]
    if (status !== 0) throw new Error(`\`wrangler ${name}\` failed; its output is above.`)
  }

  /** The secrets go up with the code, so no Worker is ever without them. Those not given stay as they are. */
  deploy(config: object, secrets: Record<string, string>): Promise<void> {
    return this.run(config, ['deploy', '--secrets-file', this.#write('secrets.json', secrets)])
  }

  [Symbol.dispose](): void {
    this.#onSignal[Symbol.dispose]()
    this.#folder.remove()
  }
}
