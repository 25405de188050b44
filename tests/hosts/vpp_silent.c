/* A VPP plugin with two input nodes that work and always return 0, as session-input and
 * tls-async-process do. `silent woken` and `silent polling` set one going on the last thread. */
#include <vlib/unix/plugin.h>
#include <vlib/vlib.h>

VLIB_PLUGIN_REGISTER() = {.version = "1", .description = "Nodes that work without packets"};

static uword work(vlib_main_t *vm, vlib_node_runtime_t *node, __clib_unused vlib_frame_t *frame)
{
    for (const f64 end = vlib_time_now(vm) + 100e-6; vlib_time_now(vm) < end;)
        ;
    if (node->state == VLIB_NODE_STATE_INTERRUPT)
        vlib_node_set_interrupt_pending(vm, node->node_index);
    return 0;
}

VLIB_REGISTER_NODE(woken_node) = {
    .name = "silent-woken", .function = work, .type = VLIB_NODE_TYPE_INPUT, .state = VLIB_NODE_STATE_INTERRUPT};
VLIB_REGISTER_NODE(polling_node) = {
    .name = "silent-polling", .function = work, .type = VLIB_NODE_TYPE_INPUT, .state = VLIB_NODE_STATE_DISABLED};

static clib_error_t *start(__clib_unused vlib_main_t *main, unformat_input_t *input,
                           __clib_unused vlib_cli_command_t *command)
{
    vlib_main_t *vm = vlib_get_main_by_index(vlib_get_n_threads() - 1);
    if (unformat(input, "woken"))
        vlib_node_set_interrupt_pending(vm, woken_node.index);
    else if (unformat(input, "polling"))
        vlib_node_set_state(vm, polling_node.index, VLIB_NODE_STATE_POLLING);
    return 0;
}

VLIB_CLI_COMMAND(start_command, static) = {.path = "silent", .function = start};
