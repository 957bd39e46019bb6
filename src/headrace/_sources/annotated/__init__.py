"""Images with annotated objects: the formats of COCO and YOLO."""
