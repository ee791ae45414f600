CREATE TABLE `checkpoints` (
	`id` text PRIMARY KEY NOT NULL,
	`region` text NOT NULL,
	`hardware` text NOT NULL
);
--> statement-breakpoint
ALTER TABLE `sandboxes` ADD `hardware` text;