import fs from 'node:fs'
import path from 'node:path'
import { type Command, Option } from 'commander'
import { decodeText } from '../../protocol/bytes.ts'
import { Language } from '../../protocol/code.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { readLimited } from '../../protocol/parse.ts'
import type { RichResult } from '../../sdk/index.ts'
import { beforeLeaving } from '../leaving.ts'
import { command, type JsonOption, print, printable, printIfJson, printList } from '../output.ts'
import { parseNumber } from '../values.ts'
import { envOf, type EnvOptions, findSandbox, withEnv } from './options.ts'

const EXTENSIONS = { 'image/png': 'png', 'image/jpeg': 'jpg', 'image/svg+xml': 'svg', 'text/html': 'html' }

interface RunOptions extends JsonOption, EnvOptions {
  language?: Language
  context?: string
  timeout?: number
  save?: string
}

function save(data: RichResult, folder: string, stem: string): void {
  for (const [type, extension] of Object.entries(EXTENSIONS)) {
    const content = data[type]
    if (typeof content !== 'string') continue
    const file = path.join(folder, `${stem}.${extension}`)
    fs.mkdirSync(folder, { recursive: true })
    fs.writeFileSync(file, content, /png|jpeg/.test(type) ? 'base64' : 'utf8')
    console.error(`catnap: saved ${file}`)
  }
}

async function run(reference: string, given: string | undefined, options: RunOptions): Promise<void> {
  const { language, context, timeout: timeoutSeconds } = options
  const code = given ?? decodeText(await readLimited(process.stdin, LIMITS.codeBytes))
  const sandbox = await findSandbox(reference)
  const settings = { language, context, timeoutSeconds, env: envOf(options) }
  using _interrupter = beforeLeaving(() => sandbox.code.interrupt(context ?? language))
  if (options.json) {
    const result = await sandbox.code.run(code, settings)
    process.exitCode = result.error ? 1 : 0
    return print(options, result)
  }
  let count = 0
  const stem = `result-${Date.now()}`
  for await (const line of sandbox.code.stream(code, settings)) {
    if (line.type === 'stdout' || line.type === 'stderr') process[line.type].write(line.text)
    if (line.type === 'result') {
      const text = line.data['text/plain']
      console.log(typeof text === 'string' ? text : `[${printable(Object.keys(line.data).join(', '))}]`)
      if (options.save) save(line.data, options.save, `${stem}-${++count}`)
    }
    if (line.type === 'end' && line.truncated)
      console.error('catnap: the output passed its limit, and some is missing.')
    if (line.type === 'end' && line.error) {
      const { name, message, traceback } = line.error
      console.error(traceback.includes(name) ? traceback.trimEnd() : `${traceback}${name}: ${message}`)
      process.exitCode = 1
    }
  }
}

export function addCodeCommands(parent: Command): void {
  const code = parent.command('code').description('run Python and JavaScript in contexts that keep their variables')
  const language = (): Option => new Option('--language <name>', 'by default Python').choices(Language.options)

  withEnv(command(code, 'run <sandbox> [code]', 'run code, or the input; exit with 1 if it raises'))
    .addOption(language())
    .option('--context <name>', "in place of the language's lasting one")
    .option('--timeout <seconds>', 'interrupt it after this long', parseNumber)
    .option('--save <folder>', 'write its charts and HTML there')
    .action(run)

  command(code, 'list <sandbox>', 'list contexts')
    .alias('ls')
    .action(async (reference: string, options: JsonOption) => {
      const contexts = await (await findSandbox(reference)).code.contexts()
      printList(options, contexts, ['NAME', 'LANGUAGE', 'STATE'], (each) => [each.name, each.language, each.state])
    })

  command(code, 'interrupt <sandbox> [context]', 'interrupt the code that a context runs').action(
    async (reference: string, context: string | undefined, options: JsonOption) =>
      printIfJson(options, await (await findSandbox(reference)).code.interrupt(context)),
  )

  command(code, 'reset <sandbox> <context>', 'start a context afresh')
    .addOption(language())
    .option('--cwd <folder>', 'where it runs')
    .option('--user <name>', 'who runs it')
    .action(async (reference: string, context: string, { json, ...settings }: JsonOption & { language?: Language }) =>
      printIfJson({ json }, await (await findSandbox(reference)).code.reset(context, settings)),
    )

  command(code, 'rm <sandbox> <context>', 'end a context').action(
    async (reference: string, context: string, options: JsonOption) => {
      await (await findSandbox(reference)).code.remove(context)
      printIfJson(options, { deleted: context })
    },
  )
}
