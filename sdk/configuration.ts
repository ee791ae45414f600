import { CatnapError } from './errors.ts'

export interface Credentials {
  url: string
  apiKey: string | undefined
  operatorKey: string | undefined
}

/** What Node, Bun and Deno have. It is reached without an import, which a browser's bundler would trip on. */
interface Runtime {
  process?: {
    env?: Record<string, string | undefined>
    getBuiltinModule?(name: string): { readFileSync(path: string, encoding: 'utf8'): string } | undefined
  }
}

const runtime: Runtime & object = globalThis

function readClientFile(): Partial<Credentials> {
  const { CATNAP_HOME, HOME, USERPROFILE } = runtime.process?.env ?? {}
  const path = `${CATNAP_HOME || `${HOME ?? USERPROFILE}/.catnap`}/client.json`
  let text: string | undefined
  try {
    text = runtime.process?.getBuiltinModule?.('node:fs')?.readFileSync(path, 'utf8')
  } catch {
    // No local platform has run here; the caller is told what else to set.
  }
  try {
    return text === undefined ? {} : JSON.parse(text.replace(/^\uFEFF/, ''))
  } catch {
    // The parser's message is left out, since it would quote a key.
    throw new CatnapError('not_configured', `${path} is not valid JSON. \`catnap up\` writes it afresh.`)
  }
}

function originOf(url: string): string {
  if (/^https?:\/\//i.test(url) && URL.canParse(url)) return url.replace(/\/+$/, '')
  throw new CatnapError('not_configured', `The URL "${url}" must start with http:// or https://.`)
}

/** Options come first, then the environment, then the local platform's file, whose keys go to its own URL alone. */
export function findCredentials(options: Partial<Credentials> = {}): Credentials {
  const env = runtime.process?.env ?? {}
  const given = options.url ?? env.CATNAP_URL?.trim()
  const apiKey = options.apiKey ?? (env.CATNAP_API_KEY?.trim() || undefined)
  const operatorKey = options.operatorKey ?? (env.CATNAP_OPERATOR_KEY?.trim() || undefined)
  if (given && (apiKey || operatorKey)) return { url: originOf(given), apiKey, operatorKey }

  const file = readClientFile()
  const url = given || file.url
  if (!url) {
    throw new CatnapError(
      'not_configured',
      'Start a local platform with `catnap up`, or set CATNAP_URL and CATNAP_API_KEY.',
    )
  }
  const local = file.url && originOf(url) === originOf(file.url) ? file : {}
  return { url: originOf(url), apiKey: apiKey ?? local.apiKey, operatorKey: operatorKey ?? local.operatorKey }
}
