"""The calls in cuda.h that sound as if they allocate or launch, by the reason that the guard leaves them alone."""

_REASONS = {
    "The 32-bit calls from before CUDA 3.2": "cuMemAlloc cuMemAllocPitch cuArrayCreate cuArray3DCreate cuCtxCreate",
    "Launches from before CUDA 4, which no current toolkit emits": "cuLaunch cuLaunchGrid cuLaunchGridAsync",
    "Deprecated, and a share has one device": "cuLaunchCooperativeKernelMultiDevice",
    "It runs on the CPU": "cuLaunchHostFunc*",
    "Host memory, which the container's RAM limit covers": "cuMemAllocHost* cuMemHostAlloc",
    "Only the driver knows how much it takes, and when. NVML's measurement charges it": """
        cuModuleLoad* cuLibraryLoad* cuFuncLoad cuGraphInstantiate*
    """,
    "A small object with no buffer of its own": """
        cuStreamCreate* cuGreenCtxStreamCreate cuEventCreate cuGraphCreate cuGraphConditionalHandleCreate
        cuUserObjectCreate cuUserObjectRetain cuGraphRetainUserObject cuTexRefCreate cuTexObjectCreate
        cuSurfObjectCreate cuLinkCreate*
    """,
    "It maps what another process allocated and is charged for": """
        cuIpcOpenMemHandle* cuIpcOpenEventHandle cuMemImportFromShareableHandle cuMemPoolImportFromShareableHandle
        cuMemPoolImportPointer cuImportExternalMemory cuImportExternalSemaphore
    """,
    "It binds memory from cuMemCreate across several devices": """
        cuMulticastCreate cuLogicalEndpointCreate cuLogicalEndpointImport
    """,
    "It only reads or labels": """
        cuMemGetAllocationGranularity cuMemGetAllocationPropertiesFromHandle cuGraphMemAllocNodeGetParams
        cuModuleGetLoadingMode cuFuncIsLoaded cuTensorMapSetAllocationClass
    """,
}
UNHOOKED = " ".join(_REASONS.values()).split()
