import type { Command } from 'commander'
import { BUILT_INS } from '../../protocol/built-ins.ts'
import { Catnap, type Template } from '../../sdk/index.ts'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { wholeNumber } from '../values.ts'
import { addBuildCommand, logWriter, printVersion } from './build.ts'

function printTemplates(options: JsonOption, templates: Template[]): void {
  printList(options, templates, ['NAME', 'VERSION', 'TAGS', 'STATE', 'KIND', 'SIZE', 'CREATED'], (each) => [
    each.name,
    each.version,
    each.tags.join(',') || null,
    each.state,
    each.kind,
    each.storedBytes > 0 ? `${Math.ceil(each.storedBytes / 2 ** 20)} MiB` : null,
    each.version === null ? null : each.createdAt,
  ])
}

export function addTemplateCommands(program: Command): void {
  const template = program.command('template').description('build and manage what sandboxes start from')
  addBuildCommand(template)

  command(template, 'list [name]', 'list templates by their newest versions, or all the versions of one')
    .alias('ls')
    .action(async (name: string | undefined, options: JsonOption) => {
      const { templates } = new Catnap()
      if (name !== undefined) return printTemplates(options, await Array.fromAsync(templates.versions(name)))
      const builtIn = await Promise.all(BUILT_INS.map((each) => templates.get(each)))
      printTemplates(options, [...(await Array.fromAsync(templates.list())), ...builtIn])
    })

  command(template, 'get <template>', 'show a version: NAME for the newest, NAME:TAG or NAME:VERSION').action(
    async (reference: string, options: JsonOption) => print(options, await new Catnap().templates.get(reference)),
  )

  command(template, 'logs <template>', "print a build's log")
    .option('-f, --follow', 'to the end of the build')
    .action(async (reference: string, { follow = false, ...options }: JsonOption & { follow?: boolean }) => {
      const texts = new Catnap().templates.logs(reference, { follow })
      if (options.json) return print(options, { text: (await Array.fromAsync(texts)).join('') }, '')
      for await (const text of texts) logWriter(process.stdout)(text)
    })

  command(template, 'tag <name> <tag> <version>', 'point a tag at a version').action(
    async (name: string, tag: string, version: string, options: JsonOption) =>
      printVersion(options, await new Catnap().templates.tag(name, tag, wholeNumber(1, 2 ** 31)(version))),
  )

  command(template, 'untag <name> <tag>', 'remove a tag').action(
    async (name: string, tag: string, options: JsonOption) => {
      await new Catnap().templates.untag(name, tag)
      printIfJson(options, { removed: tag })
    },
  )

  command(
    template,
    'rm <template>',
    'delete a version, or by a bare name all of them; sandboxes go on as they are',
  ).action(async (reference: string, options: JsonOption) => {
    await new Catnap().templates.delete(reference)
    printIfJson(options, { deleted: reference })
  })
}
