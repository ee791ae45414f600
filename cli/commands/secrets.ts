// What a project stores by name: secrets and recordings.
import readline from 'node:readline/promises'
import { Writable } from 'node:stream'
import { type Command, InvalidArgumentError } from 'commander'
import { Har } from '../../protocol/har.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput, readLimited } from '../../protocol/parse.ts'
import { PutSecret } from '../../protocol/secrets.ts'
import { Catnap } from '../../sdk/index.ts'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { decodeText } from '../../protocol/bytes.ts'
import { readJsonFile, readText } from '../text-files.ts'
import { addText, addVariable } from '../values.ts'

interface SetOptions extends JsonOption {
  host: string[]
  header?: string[]
  expiresAt?: string
  fromEnv?: string
}

interface AppOptions extends JsonOption {
  appId: string
  installationId: string
  keyFile: string
  repository?: string[]
  permission?: Record<string, string>
  apiUrl?: string
  host?: string[]
}

async function prompt(): Promise<string> {
  const unseen = new Writable({ write: (_chunk, _encoding, done) => done() })
  using lines = readline.createInterface({ input: process.stdin, output: unseen, terminal: true })
  process.stderr.write('Value (not shown): ')
  return await lines.question('').finally(() => process.stderr.write('\n'))
}

/** Never from a flag, which other users and the shell's history would see. */
async function readValue(variable: string | undefined): Promise<string> {
  if (variable === undefined)
    return process.stdin.isTTY ? prompt() : decodeText(await readLimited(process.stdin, 4 * LIMITS.headerBytes)).trim()
  const value = process.env[variable]
  if (!value) throw new InvalidArgumentError('The variable that --from-env names is not set here.')
  return value
}

export function addSecretCommands(program: Command): void {
  const secret = program.command('secret').description('store keys that sandboxes can use and never see')

  command(secret, 'set <name>', 'store or rotate a secret; its value is read from the input')
    .requiredOption('--host <host>', 'where it may be sent, such as api.example.com; repeatable', addText)
    .option('--header <name>', 'where its placeholder is swapped; by default Authorization and X-Api-Key', addText)
    .option('--expires-at <time>', 'such as 2030-01-31T09:30:00Z')
    .option('--from-env <NAME>', 'take the value from this variable')
    .action(async (name: string, { host: hosts, header: headers, expiresAt, fromEnv, json }: SetOptions) =>
      printIfJson(
        { json },
        await new Catnap().secrets.set(name, { value: await readValue(fromEnv), hosts, headers, expiresAt }),
      ),
    )

  command(secret, 'set-github-app <name>', "store a GitHub App's key, from which short-lived tokens are minted")
    .requiredOption('--app-id <id>', "the app's id or client id")
    .requiredOption('--installation-id <id>', 'the installation that the tokens are for')
    .requiredOption('--key-file <file>', 'the .pem file that GitHub gave')
    .option('--repository <name>', 'narrow the tokens to this one; repeatable', addText)
    .option('--permission <name=level>', 'narrow them to these, such as contents=read; repeatable', addVariable)
    .option('--api-url <url>', 'for GitHub Enterprise Server, with --host; such as https://git.example.com/api/v3')
    .option('--host <host>', "where they may be sent; repeatable (default: GitHub's own)", addText)
    .action(async (name: string, { keyFile, repository, permission, host, json, ...rest }: AppOptions) => {
      const privateKey = readText(keyFile, LIMITS.headerBytes)
      const given = {
        kind: 'github-app',
        ...rest,
        privateKey,
        repositories: repository,
        permissions: permission,
        hosts: host,
      }
      printIfJson({ json }, await new Catnap().secrets.set(name, parseInput(PutSecret, given)))
    })

  command(secret, 'list', 'list secrets, without their values')
    .alias('ls')
    .action(async (options: JsonOption) =>
      printList(
        options,
        await new Catnap().secrets.list(),
        ['NAME', 'HOSTS', 'HEADERS', 'EXPIRES', 'UPDATED'],
        (each) => [each.name, each.hosts.join(), each.headers.join(), each.expiresAt, each.updatedAt],
      ),
    )

  const recording = program.command('recording').description('store HAR files for sandboxes to replay')

  command(recording, 'set <name> <file>', 'store a HAR file').action(
    async (name: string, file: string, options: JsonOption) => {
      const har = readJsonFile(file, 4 * LIMITS.recordingBytes, (json) => parseInput(Har, json))
      const stored = await new Catnap().recordings.set(name, har)
      print(options, stored, `Stored ${stored.entries} ${stored.entries === 1 ? 'entry' : 'entries'}.`)
    },
  )

  command(recording, 'get <name>', 'print a recording').action(async (name: string) =>
    console.log(JSON.stringify(await new Catnap().recordings.get(name))),
  )

  command(recording, 'list', 'list recordings')
    .alias('ls')
    .action(async (options: JsonOption) =>
      printList(options, await new Catnap().recordings.list(), ['NAME', 'ENTRIES', 'BYTES', 'UPDATED'], (each) => [
        each.name,
        each.entries,
        each.bytes,
        each.updatedAt,
      ]),
    )

  for (const [group, kind] of [
    [secret, 'secrets'],
    [recording, 'recordings'],
  ] as const) {
    command(group, 'rm <name>', `delete a ${group.name()}`).action(async (name: string, options: JsonOption) => {
      await new Catnap()[kind].delete(name)
      printIfJson(options, { deleted: name })
    })
  }
}
