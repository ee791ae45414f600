import type { Command } from 'commander'
import { LIMITS } from '../../protocol/limits.ts'
import type { PreviewSettings } from '../../sdk/index.ts'
import { forwardPorts, parseMapping, type PortMapping } from '../forward.ts'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { readText } from '../text-files.ts'
import { parseNumber } from '../values.ts'
import { findSandbox } from './options.ts'

export function addPreviewCommands(parent: Command): void {
  const group = parent.command('preview').description("give a sandbox's ports URLs")

  command(group, 'create <sandbox> <port>', 'print a URL to open in a browser')
    .option('--public', 'let anyone with the URL in')
    .option('--expires-at <time>', 'such as 2030-01-31T09:30:00Z')
    .option('--requests-per-minute <n>', 'for visitors without the token', parseNumber)
    .option('--preserve-host', "send the preview's Host header, and not localhost")
    .option('--script <file>', 'JavaScript to run first in each page')
    .option('--relay-console-to <origin>', 'post console messages and errors to an embedding page of this origin')
    .action(
      async (reference: string, port: string, { json, ...options }: JsonOption & Omit<PreviewSettings, 'port'>) => {
        const script = options.script && readText(options.script, LIMITS.previewScriptBytes)
        const preview = await (
          await findSandbox(reference)
        ).previews.create({ ...options, port: parseNumber(port), script })
        print({ json }, preview, preview.browserUrl)
      },
    )

  command(group, 'list <sandbox>', 'list previews')
    .alias('ls')
    .action(async (reference: string, options: JsonOption) =>
      printList(
        options,
        await (await findSandbox(reference)).previews.list(),
        ['ID', 'URL', 'ACCESS', 'EXPIRES'],
        (each) => [each.id, each.url, each.public ? 'public' : 'private', each.expiresAt],
      ),
    )

  command(group, 'rm <sandbox> <preview>', 'delete a preview, and so revoke its token').action(
    async (reference: string, id: string, options: JsonOption) => {
      await (await findSandbox(reference)).previews.delete(id)
      printIfJson(options, { deleted: id })
    },
  )

  command(parent, 'forward <sandbox>', "carry TCP from ports of this machine to a sandbox's, until Ctrl-C")
    .argument(
      '<ports...>',
      'each PORT or LOCAL:PORT; a LOCAL of 0 takes a free one',
      (text, earlier?: PortMapping[]) => [...(earlier ?? []), parseMapping(text)],
    )
    .option('--listen <address>', 'where to listen', '127.0.0.1')
    .action(async (reference: string, mappings: PortMapping[], options: JsonOption & { listen: string }) =>
      forwardPorts(await findSandbox(reference), mappings, options),
    )
}
