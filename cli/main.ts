import { Command, CommanderError } from 'commander'
import packageJson from '../package.json' with { type: 'json' }
import { messageOf } from '../protocol/errors.ts'
import { CatnapError } from '../sdk/index.ts'
import { addBillingCommands } from './commands/billing.ts'
import { addCheckpointCommands, addHistoryCommands } from './commands/checkpoints.ts'
import { addCodeCommands } from './commands/code.ts'
import { addDashboardCommand } from './commands/dashboard.ts'
import { addDoctorCommand } from './commands/doctor.ts'
import { addEnvCommand } from './commands/env.ts'
import { addEventCommands } from './commands/events.ts'
import { addExecCommands } from './commands/exec.ts'
import { addFileCommands } from './commands/files.ts'
import { addGrantCommands } from './commands/grants.ts'
import { addHealthCommands } from './commands/health.ts'
import { addHostCommands } from './commands/hosts.ts'
import { addManagementCommands } from './commands/management.ts'
import { addMcpCommand } from './commands/mcp.ts'
import { addNetworkCommands } from './commands/network.ts'
import { addPreviewCommands } from './commands/previews.ts'
import { addProcessCommands } from './commands/processes.ts'
import { addSandboxCommands } from './commands/sandbox.ts'
import { addSecretCommands } from './commands/secrets.ts'
import { addServiceCommands } from './commands/services.ts'
import { addStorageCommands } from './commands/storage.ts'
import { addUpCommand } from './commands/up.ts'
import { addCopyCommand } from './copy/command.ts'
import { addDemoCommand } from './demo/command.ts'
import { addDeployCommand } from './deploy/command.ts'
import { FAILED_STATUS } from './foreground.ts'
import { isLeaving, leave } from './leaving.ts'
import { printable } from './output.ts'
import { addRunCommands } from './runs/runs.ts'
import { addSimulationCommands } from './runs/simulations.ts'
import { addTriggerCommands } from './runs/triggers.ts'
import { setUpFor } from './set-up.ts'
import { addTemplateCommands } from './templates/commands.ts'

const ownArguments = process.argv.slice(2, process.argv.includes('--') ? process.argv.indexOf('--') : undefined)
const passesStatusOn = /^sandbox (exec|run|connect|process wait|create .*--connect)( |$)/.test(ownArguments.join(' '))
const wantsJson = ownArguments.includes('--json')

const program = new Command('catnap')
  .description(packageJson.description)
  .version(packageJson.version)
  .enablePositionalOptions()
  .exitOverride()
  .configureOutput({ outputError: () => {} })
  .hook('preAction', (_, command) => setUpFor(command))

addUpCommand(program)
addDoctorCommand(program)
addDemoCommand(program)
addEnvCommand(program)
addDashboardCommand(program)
addMcpCommand(program)
const sandbox = program.command('sandbox').description('create, use and delete sandboxes')
addSandboxCommands(sandbox)
addHistoryCommands(sandbox)
addExecCommands(sandbox)
addCodeCommands(sandbox)
addProcessCommands(sandbox)
addServiceCommands(sandbox)
addFileCommands(sandbox)
addCopyCommand(sandbox)
addGrantCommands(sandbox)
addNetworkCommands(sandbox)
addPreviewCommands(sandbox)
addCheckpointCommands(program)
addTemplateCommands(program)
addRunCommands(program)
addTriggerCommands(program)
addSimulationCommands(program)
addStorageCommands(program)
addSecretCommands(program)
addBillingCommands(program)
addEventCommands(program)
addManagementCommands(program)
addHostCommands(program)
addHealthCommands(program)
addDeployCommand(program)

function report(error: unknown): void {
  const isUsage = error instanceof CommanderError
  const message = isUsage ? error.message.replace(/^error: /, '').replaceAll('\n', ' ') : messageOf(error)
  const { code, requestId } =
    error instanceof CatnapError ? error : { code: isUsage ? 'usage' : 'failed', requestId: undefined }
  const text = error instanceof CatnapError ? printable(message) : message.split('\n').map(printable).join('\n')
  console.error(wantsJson ? JSON.stringify({ error: { code, message, requestId } }) : `catnap: ${text}`)
}

// A reader such as `head` may close the pipe once it has seen enough.
const outputs = [process.stdout, process.stderr]
for (const output of outputs)
  output.on('error', (error: NodeJS.ErrnoException) => void leave(error.code === 'EPIPE' ? 141 : 1))

try {
  await program.parseAsync()
} catch (error) {
  const printedHelp = error instanceof CommanderError && /^commander\.(help|version)/.test(error.code)
  if (!printedHelp && !isLeaving) report(error)
  process.exitCode = printedHelp
    ? error.exitCode
    : passesStatusOn
      ? FAILED_STATUS
      : error instanceof CommanderError
        ? 2
        : 1
}

// A WebSocket whose peer has gone silent never finishes closing, and would keep the program alive.
if (ownArguments[0] === 'sandbox') {
  await Promise.all(outputs.map((output) => new Promise((resolve) => output.write('', resolve))))
  if (!isLeaving) process.exit()
}
